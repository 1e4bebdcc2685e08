"""Histories of a database. Each returns the seized file and the rows that should come back."""


def _fill(store, messages, **options):
    return [store.add_chat(messages, **options) for _ in range(10)]


def deleted(store, evidence, messages):
    """Five of ten chats are deleted."""
    for chat in _fill(store, messages)[1::2]:
        store.delete_chat(chat)
    return store.seize(evidence), store.deleted


def scattered(store, evidence, messages):
    """A third of the rows are deleted, one at a time and in no order."""
    _fill(store, messages)
    for name in store.random.sample(sorted(store.live), len(store.live) // 3):
        store.delete([name])
    return store.seize(evidence), store.deleted


def used_since(store, evidence, messages):
    """After the deletion, one more chat takes some of the freed pages."""
    deleted(store, evidence, messages)
    store.add_chat(messages)
    return store.seize(evidence), store.deleted


def rewritten(store, evidence, messages):
    """Rows were saved repeatedly as they grew; then five chats are deleted."""
    for chat in _fill(store, messages, rewrites=True)[1::2]:
        store.delete_chat(chat)
    return store.seize(evidence), store.deleted


def rewritten_since(store, evidence, messages):
    """The same, and then one more chat whose rewrites take freed pages and free them again."""
    rewritten(store, evidence, messages)
    store.add_chat(messages, rewrites=True)
    return store.seize(evidence), store.deleted


def edited_later(store, evidence, messages):
    """Old messages were saved again, a little changed, while their first cells stayed intact."""
    chats = _fill(store, messages)
    names = [name for name in sorted(store.live) if name[1].startswith("bubbleId:")]
    for name in store.random.sample(names, len(names) // 5):
        if isinstance(value := store.live[name], str):
            store.put(*name, value.replace('{"_v":3,', '{"_v":3,"status":"done",'))
    for chat in chats[1::2]:
        store.delete_chat(chat)
    return store.seize(evidence), store.deleted


def churned(store, evidence, messages, **options):
    """Four rounds of deleting and adding chats, so pages are freed, reused and freed again."""
    _fill(store, messages, **options)
    for last in (False, False, False, True):
        for chat in store.random.sample(sorted(store.chats), 3):
            store.delete_chat(chat)
        for _ in range(0 if last else 3):
            store.add_chat(messages, **options)
    return store.seize(evidence), store.deleted


def churned_alike(store, evidence, messages):
    """The same with rows of nearly one size, so that any row's pages fit any other row."""
    size = min(store.page_size, 8192) * 3 // 2
    return churned(store, evidence, messages // 2, size=lambda: size + store.random.randrange(40))


def truncated(store, evidence, messages):
    """The file is cut at three fifths, in the middle of a page."""
    path = _checkpointed(store, evidence, messages)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 3 // 5 | 1])
    return path, store.live | store.deleted


def headless(store, evidence, messages):
    """The first page, with the header and the schema, is overwritten."""
    path = _checkpointed(store, evidence, messages)
    with path.open("r+b") as file:
        file.write(store.random.randbytes(store.page_size))
    return path, store.live | store.deleted


def _checkpointed(store, evidence, messages):
    store.delete_chat(_fill(store, messages)[4])
    store.sql("PRAGMA wal_checkpoint(TRUNCATE)")
    return store.seize(evidence)


ALL = (
    deleted,
    scattered,
    used_since,
    rewritten,
    rewritten_since,
    edited_later,
    churned,
    churned_alike,
    truncated,
    headless,
)
