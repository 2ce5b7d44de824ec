"""Works on blocks in parallel, in order, with only a few of them in memory."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain, islice

CORES = min(4, os.process_cpu_count() or 1)
"""Threads for compressing and hashing, which need no connection."""


def in_order[Item, Result](
    work: Callable[[Item], Result],
    items: Iterable[Item],
    workers: int,
    ahead: int = 2,
    *,
    paced: bool = False,
) -> Generator[Result]:
    """Like `map`, but at most `workers + ahead` items are taken before their results are.

    A lone item is not worth a thread. To find out, two are taken before the first is begun, unless
    they are `paced`.
    """
    items = iter(items)
    if not paced:
        first = list(islice(items, 2))
        if len(first) < 2:
            for item in first:
                yield work(item)
            return
        items = chain(iter(first), items)
        del first  # so that those two do not stay in memory
    started: deque[Future[Result]] = deque()
    pool = ThreadPoolExecutor(workers, thread_name_prefix="retention")
    try:
        for item in items:
            started.append(pool.submit(work, item))
            if len(started) >= workers + ahead:
                yield started.popleft().result()
        while started:
            yield started.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
