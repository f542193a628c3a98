"""The faults. Each breaks something under load, heals its cause, and returns what it did."""

import signal
import sqlite3
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import partial

import psycopg
import redis

from custos.gate.websocket import deliver_outcomes
from tests.faults.followers import OUTAGES
from tests.faults.history import Restore
from tests.faults.installation import CHECKOUT
from tests.support.instance import eventually
from tests.support.processes import is_running

FAULTS = {"embedded": {}, "cluster": {}}
SLOW = 120


def fault(*profiles):
    def register(inject):
        for profile in profiles or FAULTS:
            FAULTS[profile][inject.__name__] = inject
        return inject

    return register


def _outage(dice):
    time.sleep(dice.uniform(0.5, 1.5))


def _sealed(site):
    return site.rows("SELECT size FROM ledger_head")[0][0]


@fault()
def kill_web(site, dice, history):
    victims = dice.sample(site.webs, dice.randint(1, len(site.webs)))
    for web in victims:
        web.kill()
    site.revive()
    return f"{len(victims)} of {len(site.webs)}"


@fault()
def kill_worker(site, dice, history):
    """Its beat, a thread, dies with it. `serve` must start its own child again."""
    if site.cluster:
        dice.choice(site.workers).kill()
        site.revive()
    else:
        site.signal(*site.worker_pids())
    return "with its beat"


@fault("cluster")
def kill_every_beat(site, dice, history):
    for worker in site.workers:
        worker.kill()
    site.revive()
    return "both workers"


@fault()
def freeze_worker(site, dice, history):
    """It wakes with a head that another worker may have moved on from."""
    pid = dice.choice(site.worker_pids())
    site.signal(pid, signal.SIGSTOP)
    try:
        _outage(dice)
    finally:
        site.signal(pid, signal.SIGCONT)
    return "SIGSTOP, then SIGCONT"


@fault("cluster")
def freeze_in_transaction(site, dice, history):
    """As if its machine had vanished with an agent's row locked. Its twin must not wait for ever."""
    key, (victim, other) = site.agent("faults"), dice.sample(site.webs, 2)
    row = "SELECT 1 FROM accounts_agent WHERE id = (SELECT MAX(id) FROM accounts_agent) FOR UPDATE"
    with site.connect() as blocker, ThreadPoolExecutor(1) as pool:
        with blocker.transaction():
            blocker.execute(row)
            asking = pool.submit(_whoami, site, victim, key)
            pid = blocker.info.backend_pid
            blocked = f"SELECT 1 FROM pg_stat_activity WHERE {pid} = ANY(pg_blocking_pids(pid))"
            eventually(lambda: site.rows(blocked), timeout=SLOW)
            site.signal(victim.pid, signal.SIGSTOP)
        try:
            began = time.monotonic()
            eventually(lambda: not site.rows(f"{row} SKIP LOCKED"), timeout=5)
            assert _whoami(site, other, key) == 200
            waited = time.monotonic() - began
        finally:
            site.signal(victim.pid, signal.SIGCONT)
        asking.result()
    return f"its twin waited {waited:.0f} s"


def _whoami(site, web, key):
    url = f"http://127.0.0.1:{web.port}/api/v1/agent"
    return site.http.get(url, headers={"Authorization": f"Bearer {key}"}, timeout=60).status_code


@fault()
def rolling_restart(site, dice, history):
    pairs = [site.processes[n::2] for n in range(2)] if site.cluster else [site.processes]
    for processes in pairs:
        for process in processes:
            assert process.stop() == 0, f"{process} did not stop cleanly"
        site.revive()
    return "SIGTERM"


@fault("cluster")
def stop_redis(site, dice, history):
    site.redis.stop()
    try:
        time.sleep(dice.uniform(1, 3))
        during = _sealed(site)
        eventually(lambda: _sealed(site) > during, timeout=SLOW)
    finally:
        site.redis.start()
    return "sealing went on without it"


@fault("cluster")
def flush_redis(site, dice, history):
    times = dice.randint(1, 5)
    with redis.Redis.from_url(site.redis.url) as client:
        for _ in range(times):
            client.flushall()
            time.sleep(dice.uniform(0, 0.3))
    return f"{times} times"


@fault("cluster")
def restart_redis(site, dice, history):
    how = dice.choice([signal.SIGTERM, signal.SIGKILL])
    site.redis.stop(how)
    site.redis.start()
    return how.name


@fault("cluster")
def restart_postgres(site, dice, history):
    """SIGQUIT is its crash: the next start replays the log."""
    how = dice.choice([signal.SIGINT, signal.SIGQUIT])
    site.pg.stop(how)
    _outage(dice)
    site.pg.start()
    return how.name


def _some_relays(site, dice):
    return dice.sample(sorted(site.relays), dice.randint(1, len(site.relays)))


@fault()
def cut_connections(site, dice, history):
    names, count = _some_relays(site, dice), 0
    for _ in range(dice.randint(1, 4)):
        count += sum(site.relays[name].cut() for name in names)
        time.sleep(dice.uniform(0.2, 0.5))
    assert count
    return f"{count} of {', '.join(names)}"


@fault()
def drop_idle_connections(site, dice, history):
    names = _some_relays(site, dice)
    count = eventually(lambda: sum(site.relays[name].forget(idle=0.05) for name in names))
    _outage(dice)
    return f"{count} of {', '.join(names)}"


@fault()
def fill_disk(site, dice, history):
    """The disk holds CUSTOS_HOME, and PostgreSQL's data."""
    if not site.cluster:  # Or commits would go on for a while, into the space that the log already has.
        site.rows("PRAGMA wal_checkpoint(TRUNCATE)")
    stores = [site.pg.process] if site.cluster else []
    with site.disk.full(lambda: [*site.processes, *stores]):
        time.sleep(dice.uniform(1.5, 2.5))
    if site.cluster:
        # PostgreSQL ends if it can't write its log and then can't recover. Its supervisor starts it again.
        eventually(lambda: site.pg.process.poll() is not None or site.pg.answers(), timeout=SLOW)
        if site.pg.process.poll() is not None:
            site.pg.start()
    return "tmpfs" if site.disk.mounted else "file-size limit"


def _fail_commits(site, dice, how):
    odds, tally = dice.choice([0.1, 0.3, 0.6]), site.controls / "commits-failed"
    if site.cluster:
        relay = site.relays["postgres"]
        relay.commits_failed, relay.failing_commits = 0, (how, odds)
    else:
        tally.write_bytes(b"")
        site.control("commits", f"{how} {odds}")

    def failed():
        return relay.commits_failed if site.cluster else tally.stat().st_size

    try:
        _outage(dice)
        eventually(lambda: failed() >= 5, timeout=SLOW)
    finally:
        if site.cluster:
            relay.failing_commits = None
        else:
            (site.controls / "commits").unlink()
    return f"{failed()} commits"


@fault()
def commit_saved_but_failed(site, dice, history):
    return _fail_commits(site, dice, "saved")


@fault()
def commit_lost(site, dice, history):
    return _fail_commits(site, dice, "lost")


DUPLICATE = """
import time, uuid
from django.conf import settings
from custos_site.celery import app
end, result = time.monotonic() + seconds, 0
while time.monotonic() < end or not result:
    for name in app.conf.beat_schedule:
        task_id = str(uuid.uuid4())
        for _ in range(3 if settings.CUSTOS_CLUSTER else 0):
            app.send_task(name, task_id=task_id)
            result += 1
        app.tasks[name].run()
        result += 1
    time.sleep(0.02)
"""


@fault()
def duplicate_tasks(site, dice, history):
    """Another process runs every sweep over and over, and in a cluster sends each task three times."""
    return f"{site.python(DUPLICATE, seconds=dice.uniform(0.5, 1.5))} tasks"


@fault()
def set_clock_back(site, dice, history):
    seconds = dice.choice([2, 90, 3600, 86400])
    start = time.monotonic()
    site.set_clock_back(seconds)
    time.sleep(2)  # libfaketime reads its file once a second.
    # Meanwhile the processes' clocks differed, so one may have expired a call that another had just held.
    for attempt in list(history.attempts):
        if attempt.tool == "withdrawn" and attempt.ended > start:
            attempt.expected = None
    before, theirs, after = time.time(), site.python("import time; result = time.time()"), time.time()
    assert before - 0.5 < theirs - site.clock_offset < after + 0.5, "libfaketime is not at work"
    return f"{seconds} s"


def _restore_sqlite(site, let_time_pass):
    with closing(sqlite3.connect(":memory:")) as backup:
        with site.connect() as live:
            live.backup(backup)
        let_time_pass()
        site.webs[0].stop()
        with site.connect() as live:
            backup.backup(live)
    site.revive()


def _restore_postgres(site, let_time_pass):
    """Under the running processes, as when a replica that lags takes over."""
    where = ["-h", "127.0.0.1", "-p", str(site.pg.port), "-U", "postgres"]
    with psycopg.connect(site.pg.url, autocommit=True) as admin:
        admin.execute("CREATE DATABASE restored")
        dump = subprocess.check_output([site.pg.programs / "pg_dump", *where, "-Fc", "-Z0", "custos"])
        load = [site.pg.programs / "pg_restore", *where, "-1", "-d", "restored"]
        subprocess.run(load, input=dump, check=True)
        let_time_pass()
        admin.execute("DROP DATABASE custos WITH (FORCE)")
        admin.execute("ALTER DATABASE restored RENAME TO custos")


def _health(site):
    return site.python("from ledger.health import health; result = health().problem or ''")


@fault()
def restore_older_backup(site, dice, history):
    def let_time_pass():
        backed_up = _sealed(site)
        _outage(dice)
        kept = site.home / "sealed.checkpoint"
        eventually(lambda: int(kept.read_text().split("\n")[1]) > backed_up, timeout=SLOW)

    site.tail.kill()  # A restore leaves its cursor past the end, which ends it.
    history.restores.append(restore := Restore(time.monotonic(), float("inf")))
    deliver_outcomes()  # Those of calls that have ended belong in the backup.
    (_restore_postgres if site.cluster else _restore_sqlite)(site, let_time_pass)
    eventually(lambda: site.rows("SELECT 1 FROM ledger_lostcheckpoint WHERE gap_seq IS NULL"), timeout=SLOW)
    assert "Sealing is halted" in _health(site), "the halt is silent"
    halted_at = _sealed(site)
    time.sleep(0.6)
    assert _sealed(site) == halted_at, "sealing went on behind a checkpoint"
    assert site.http.get(f"http://127.0.0.1:{site.webs[0].port}/readyz", timeout=SLOW).status_code == 503
    assert "Sealing is halted" in site.log.read_text(errors="replace"), "the log does not say why"
    site.run("restore", "--accept-gap")
    restore.ended = time.monotonic()
    site.tail.start()
    return f"halted at {halted_at} records"


@contextmanager
def _killing(site, source, step):
    """Whoever reaches this step of the work in `source` gets SIGKILL. Yields a test of whether one has."""
    note = site.controls / "killed"
    note.write_text("")
    (site.controls / "steps").write_bytes(b"")
    site.control("kill", f"{source} {step}")
    try:
        yield lambda: note.read_text().split(" ", 1) if note.read_text() else None
    finally:
        (site.controls / "kill").unlink()


def _kill_command(site, dice, source, steps, *words):
    """A run that ends before its step is no fault, so another follows with an earlier step."""
    while True:
        with _killing(site, source, dice.randint(1, steps)) as killed:
            done = site.run(*words, check=False, timeout=2 * SLOW)
        if done.returncode == -signal.SIGKILL:
            return killed()[1]
        assert done.returncode == 0, done.stdout + done.stderr
        steps = (site.controls / "steps").stat().st_size


def _kill_a_worker(site, source, step):
    with _killing(site, source, step) as killed:
        pid, where = eventually(killed, timeout=SLOW)
    eventually(lambda: not is_running(pid) and not any(w.alive and w.pid == int(pid) for w in site.workers))
    site.revive()
    return where


def _archived(site):
    """How many records are in archives, or 0 while rows of theirs wait to be deleted."""
    archives = site.rows("SELECT stop, deleted FROM ledger_archive")
    return max((stop for stop, _ in archives), default=0) * all(deleted for _, deleted in archives)


@fault()
def kill_archive_command(site, dice, history):
    before, command = _archived(site), ["archive", site.archives, "--before", "1s"]
    where = _kill_command(site, dice, "ledger/archiving.py", 30, *command)
    site.run(*command)
    assert _archived(site) > before, "the next run did not finish the work"
    return where


SKIP_ARCHIVE_PAUSE = """
from datetime import timedelta
from django.db.models import F
from ledger.models import Job
Job.objects.filter(kind="archive", pk__lte=last).update(touched_at=F("touched_at") - timedelta(minutes=5))
"""


@fault()
def kill_archiving_worker(site, dice, history):
    """The next try is due six minutes later, so the dead worker's job is made to look older."""
    sealed, jobs = _sealed(site), "FROM ledger_job WHERE kind = 'archive'"

    def finished():
        site.python(SKIP_ARCHIVE_PAUSE, last=last)
        return _archived(site) >= sealed

    site.control("archive-days-ahead", "1")
    try:
        where = _kill_a_worker(site, "ledger/archiving.py", dice.randint(1, 40))
        [(last,)] = site.rows(f"SELECT COALESCE(MAX(id), 0) {jobs}")
        eventually(finished, timeout=SLOW, interval=0.3)
    finally:
        site.control("archive-days-ahead", "-90")
    time.sleep(1.2)
    eventually(lambda: not site.rows(f"SELECT 1 {jobs} AND state IN ('queued', 'running')"), timeout=SLOW)
    (site.controls / "archive-days-ahead").unlink()
    assert not site.rows(f"SELECT result {jobs} AND state = 'failed'"), "archiving failed"
    return where


def _kill_rotation(site, dice, key, steps):
    """Half of the time the operator does not try again, and the next rotation finds what this one left."""
    where = _kill_command(site, dice, "commands/rotate_key.py", steps, "rotate-key", key)
    if dice.random() < 0.5:
        return where
    site.run("rotate-key", key)
    return f"{where}; run again"


@fault()
def kill_ledger_key_rotation(site, dice, history):
    return _kill_rotation(site, dice, "ledger", 30)


@fault()
def kill_token_key_rotation(site, dice, history):
    return _kill_rotation(site, dice, "token", 22)


def _receipt_salt(site, attempt):
    answer = site.api(attempt.key, "GET", f"calls/{attempt.call_id}/receipt", timeout=SLOW)
    assert answer.status_code in (200, 409, 503), answer.text
    return answer.json().get("salt")


@fault()
def kill_secret_rotation(site, dice, history):
    """Unless the operator tries again, a worker must finish it."""
    held = [attempt for attempt in history.attempts if attempt.tool == "deploy"]
    where = _kill_rotation(site, dice, "secret", 30)
    unfinished = "SELECT 1 FROM ledger_fingerprint WHERE name = 'secret.rotating'"
    eventually(lambda: not site.rows(unfinished), timeout=SLOW, interval=0.2)
    for attempt in held:
        attempt.receipt_salt = eventually(partial(_receipt_salt, site, attempt), timeout=SLOW, interval=0.5)
    return where


def _receiver_outage(site, dice):
    receiver, failures = site.receiver, site.receiver.failures
    receiver.outage = how = dice.choice(OUTAGES)
    site.skip_feed_pause()
    try:
        eventually(lambda: receiver.failures > failures, timeout=SLOW)
        sealed = _sealed(site)
        eventually(lambda: _sealed(site) > sealed, timeout=SLOW)
    finally:
        receiver.outage = None
    return how


@fault()
def kill_pushing_worker(site, dice, history):
    """It dies with a backlog, which an outage of the receiver has left."""
    how = _receiver_outage(site, dice)
    return f"the receiver {how}; {_kill_a_worker(site, 'ledger/forwarding.py', dice.randint(1, 8))}"


@fault()
def kill_tail(site, dice, history):
    _outage(dice)
    site.tail.kill()
    printed = len(site.tail.lines())
    site.tail.start()
    return f"after {printed} records"


def upgrade(site, dice, history):
    """To this checkout, by the steps in docs/operating.md. Only a run's first fault can be this one."""
    site.install(CHECKOUT)
    (passphrase := site.folder / "passphrase").write_text("a passphrase for one run")
    site.run("backup", site.folder / "before-upgrade.backup", "--passphrase-file", passphrase)
    doctor = site.run("doctor", "--offline", check=False).stdout
    if "migration" not in doctor:
        return f"no migrations; {rolling_restart(site, dice, history)}"
    for process in dice.sample(site.processes, len(site.processes)):
        assert process.stop() == 0, f"{process} did not stop cleanly"
    site.revive()
    return doctor.partition("it lacks ")[2].partition(":")[0]
