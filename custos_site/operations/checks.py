"""The doctor's checks of the stores, the keys, the ledger and the set-up."""

import time

from django.conf import settings
from django.db import connection
from django.db.migrations.executor import MigrationExecutor
from redis import Redis

from accounts.lookups import all_paused
from accounts.models import Agent, User
from custos.errors import CustosError
from custos.evidence.report import count
from custos.policy.linting import references_warning
from custos_base import key_files, key_services
from custos_base.db import query
from custos_site.operations import installation, spans, tables
from custos_site.operations.findings import Findings, failure, ok, warning
from ledger import bootstrap, checkpoint_file, forwarding, health, secret_key
from ledger.keys import has_ledger_key, private_files
from policies import store
from policies.checks import installation_warnings

MAX_CLOCK_SKEW_SECONDS = 5


def redis() -> Findings:
    if settings.CUSTOS_CLUSTER:
        with Redis.from_url(settings.CELERY_BROKER_URL, socket_timeout=3, socket_connect_timeout=3) as client:
            client.ping()
        yield ok("it answers")


def tracing() -> Findings:
    if settings.CUSTOS_OTLP_ENDPOINT:
        spans.make_provider().shutdown()
        yield ok("the exporter is installed; the collector was not called")


def database() -> Findings:
    installation.require_database()
    faults = [*(_postgres() if settings.CUSTOS_CLUSTER else _sqlite())]
    yield from faults
    executor = MigrationExecutor(connection)
    if unknown := tables.unknown_migrations(executor.loader.applied_migrations):
        raise CustosError(f"a newer version of Custos has migrated it ({unknown[0]}): upgrade this one")
    if plan := executor.migration_plan(executor.loader.graph.leaf_nodes()):
        raise CustosError(f"it lacks {count(len(plan), 'migration')}: take a backup, then start the server")
    if not faults:
        yield ok(f"{connection.display_name}, migrated and durable")


def _sqlite() -> Findings:
    if (verdict := query("PRAGMA quick_check(1)")[0][0]) != "ok":
        raise CustosError(f"the file is damaged ({verdict}): restore a backup")
    yield from _guarded("SELECT 1 FROM sqlite_master WHERE type = 'trigger' AND tbl_name = 'ledger_record'")


def _postgres() -> Findings:
    for setting, bad, harm in (
        ("fsync", "off", "a crash can lose records of calls that ran"),
        ("synchronous_commit", "off", "a crash can lose records of calls that ran"),
        ("transaction_read_only", "on", "nothing can be recorded"),
    ):
        if query("SELECT current_setting(%s)", [setting]) == [(bad,)]:
            yield failure(f"{setting} is {bad}, so {harm}")
    if (encoding := query("SHOW server_encoding")[0][0]) != "UTF8":
        yield failure(f"its encoding is {encoding}, and names in other scripts need UTF8")
    skew = abs(float(query("SELECT extract(epoch FROM clock_timestamp())")[0][0]) - time.time())
    if skew > MAX_CLOCK_SKEW_SECONDS:
        yield warning(
            f"its clock is {skew:.0f} seconds from this machine's; deadlines need clocks that agree"
        )
    yield from _guarded(
        "SELECT 1 FROM pg_trigger WHERE tgrelid = 'ledger_record'::regclass AND tgenabled <> 'D'"
    )


def _guarded(triggers: str) -> Findings:
    if not query(triggers):
        yield failure("the triggers that keep the ledger append-only are gone: run `custos verify`")


def keys() -> Findings:
    bootstrap.create_or_check()
    lacking = "" if has_ledger_key() else "; without ledger.key this host can't seal or back up"
    yield ok(f"they are this database's{lacking}")
    if secret_key.is_unfinished():
        yield warning("re-encryption is not finished: a worker or `custos rotate-key secret` finishes it")
    if service := key_services.configured():
        files = private_files()
        if plain := [file.name for file in files if not key_files.is_wrapped(file.read_bytes())]:
            yield failure(f"not wrapped: {', '.join(plain)}. Run `custos keys wrap`")
        else:
            for file in files:
                key_files.read(file)
            yield ok(f"{count(len(files), 'file')} wrapped by {service.name}")


def ledger() -> Findings:
    checkpoint_file.compare()  # As a worker would, so that a database that is behind shows while none runs.
    state = health.health()
    sealed = f"{count(state.sealed, 'record')} sealed, {state.waiting:,} waiting"
    yield failure(state.problem) if state.problem else ok(sealed)
    if health.failed_verification():
        yield failure("the last verification failed: `custos verify` names the record")
    if gaps := health.gap_seqs():
        yield warning(f"records were lost in a restore, as record {gaps[-1]} admits")
    if (lag := forwarding.lag()) and lag.problem:
        yield warning(f"{lag.host} is {count(lag.records, 'record')} behind, as {lag.problem}")


def users() -> Findings:
    active = User.objects.filter(is_active=True)
    admins, reviewers = active.filter(is_admin=True).count(), active.filter(is_reviewer=True).count()
    if not admins:
        yield warning("there is no admin: run `custos user add NAME --role admin`")
    if not reviewers:
        yield warning("there is no reviewer, so every held call will expire")
    if admins and reviewers:
        yield ok(f"{count(admins, 'admin')}, {count(reviewers, 'reviewer')}")


def policies() -> Findings:
    names = sorted(set(Agent.objects.values_list("policy", flat=True)))
    faults = [fault for name in names for fault in _policy(name)]
    if all_paused():
        faults.append(warning("all agents are paused, so every call is denied"))
    yield from faults or [ok(f"{len(names):,} in use")]


def _policy(name: str) -> Findings:
    try:
        policy = store.current(name)
    except CustosError as error:
        yield failure(f"{name} can't be loaded: {error}")
        return
    if policy is None:
        yield warning(f"{name} is not published, so its agents' calls are denied")
        return
    if policy.mode == "shadow":
        yield warning(f"{name} is in shadow mode, and blocks nothing")
    if text := references_warning(policy):
        yield warning(text)
    yield from (warning(f"{name}: {text}") for text in installation_warnings(policy))
