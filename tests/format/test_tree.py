import zagged


def test_derived_tensors_are_found_without_reading_the_others(repo):
    def derived(tree):
        return [node.name for node in tree.derived_tensors("d")]

    zagged.register_derive("same", lambda x: x)
    with repo.transaction() as tx:
        ds = tx.create_dataset("d")
        ds.create_tensor("x"), ds.create_tensor("y", attrs={"derived": False})
        ds.derive("b", "x", "same"), ds.derive("a", "x", "same")
    tree = repo.snapshot()._tree
    assert derived(tree) == ["b", "a"] and "d/x" not in tree._known
    with repo.transaction() as tx:
        assert derived(tx._workspace) == ["b", "a"]
        tx.dataset("d").rename_tensor("b", "c")
        tx.dataset("d").derive("e", "y", "same")
        assert derived(tx._workspace) == derived(tx._workspace.frozen()) == ["c", "a", "e"]
