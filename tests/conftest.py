def pytest_collection_modifyitems(items):
    """Drops `tf.test.TestCase.test_session`, a method that only looks like a test."""
    items[:] = [item for item in items if item.name != "test_session"]
