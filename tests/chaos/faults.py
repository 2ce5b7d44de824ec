"""Two workers that run at once, and the things that are done to them."""

import signal
import subprocess
import sys
import time
from collections import Counter

from tests.support.s3_proxy import error, hang_up, lost_reply, truncated

_OURS = """select pg_terminate_backend(pid) from (
    select pid from pg_stat_activity where datname = current_database()
    and application_name ~ '^retention-assets' order by md5(pid::text || %s) limit 1) one"""


class Faults:
    def __init__(self, site, relay, proxy, random, replication=None):
        self.counts = Counter()
        self._replication = replication
        self._site, self._relay, self._proxy, self._random = site, relay, proxy, random
        self._workers = []

    def __enter__(self):
        self._workers += [self._start(), self._start()]
        return self

    def __exit__(self, *_):
        crashed = [worker.returncode for worker in self._workers if worker.poll() is not None]
        for worker in self._workers:
            self._end(worker)
        self._proxy.heal()
        assert not crashed

    def strike(self):
        time.sleep(self._random.uniform(0, 0.5))
        faults = (self.kill, self.freeze, self.cut, self.terminate, self.store, self.store)
        faults += (self.lag, self.conflict) if self._replication else ()
        fault = self._random.choice(faults)
        fault()
        self.counts[fault.__name__] += 1

    def kill(self):
        worker = self._workers.pop(self._random.randrange(2))
        assert worker.poll() is None
        self._end(worker)
        self._workers.append(self._start())

    def freeze(self):
        """Sometimes for longer than the lease, so that the other worker takes the day over."""
        worker = self._random.choice(self._workers)
        worker.send_signal(signal.SIGSTOP)
        time.sleep(self._random.choice((0.2, 1.5)))
        worker.send_signal(signal.SIGCONT)

    def cut(self):
        self._relay.cut()

    def terminate(self):
        self._site.sql(_OURS, self._random.random())

    def lag(self):
        self._replication.pause()
        time.sleep(self._random.choice((0.2, 1.5)))
        self._replication.resume()

    def conflict(self):
        self._replication.cancel_readers()

    def store(self):
        act, on = self._random.choice(
            [
                (error(503, "SlowDown"), None),
                (hang_up, None),
                (lost_reply, "PutObject"),
                (truncated, "GetObject"),
            ]
        )
        self._proxy.play(act, on=on, times=self._random.randint(1, 6))

    def _start(self):
        command = [sys.executable, "-m", "tests.chaos.worker", self._site.file]
        worker = subprocess.Popen(command, stdout=subprocess.PIPE)
        assert worker.stdout.readline() == b"ready\n"
        return worker

    def _end(self, worker):
        worker.kill()
        worker.communicate()
