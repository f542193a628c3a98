import gc


def relax_garbage_collector() -> None:
    """Calls and records make many short-lived objects and few cycles. Call this once start-up is over."""
    gc.freeze()
    gc.set_threshold(20_000, 20, 20)
