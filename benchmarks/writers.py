"""An application that goes on writing: pgbench inserts today's rows, and updates each by its id."""

import signal
import subprocess
import tempfile
from dataclasses import replace
from pathlib import Path

from benchmarks.datasets import WRITER

_SCRIPT = rf"""
insert into tb_integration_log (tenant_id, provider, operation) values (1, '{WRITER}', 'o')
returning id \gset
update tb_integration_log set result = 'success', finished_at = now() where id = :id;
"""
# At a fixed rate, pgbench counts a latency from when the transaction should have begun.
_OPTIONS = ["--no-vacuum", "--client=4", "--rate=200", "--time=3600", "--log", "--file=script.sql"]


def while_writing(way):
    def trial(copy):
        command = [copy.rig.postgres.bin / "pgbench", *_OPTIONS, copy.url]
        streams = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "script.sql").write_text(_SCRIPT)
            with subprocess.Popen(command, cwd=folder, **streams) as pgbench:
                try:
                    cost = way(copy)
                finally:
                    pgbench.send_signal(signal.SIGALRM)  # as when its time is up
                complaints = pgbench.communicate()[1]
            if pgbench.returncode:
                raise SystemExit(f"pgbench failed:\n{complaints}")
            log = Path(folder, f"pgbench_log.{pgbench.pid}").read_text().splitlines()
        copy.require(f"""select count(*) >= {len(log)} from tb_integration_log
                         where provider = '{WRITER}' and result = 'success'""")
        fields = [line.split() for line in log]
        return replace(
            cost,
            latencies=tuple(int(each[2]) / 1000 for each in fields),
            longest_wait=max(int(each[2]) - int(each[6]) for each in fields) / 1000,
        )

    return trial
