from invwidgets.runtime.lru import LRUCache


def test_the_store_drops_what_was_used_least_recently():
    store = LRUCache(10)
    store.put("a", 1, 4)
    store.put("b", 2, 4)
    store.get("a")
    store.put("c", 3, 4)
    store.put("too large", 4, 11)
    assert [store.get(key) for key in ("a", "b", "c", "too large")] == [1, None, 3, None]
    assert store.size == 8
