"""The public classes. They only delegate."""
