"""`simulate`: a whole federation, from data to result."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from importlib import import_module
from itertools import cycle
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from esnfed_client.guards.approvals import Approvals
from esnfed_client.guards.audit import AUDIT_FILE
from esnfed_client.guards.policy import Policy
from esnfed_client.reporting import write_due_report
from esnfed_core.checks import one_of
from esnfed_core.errors import EsnfedError, Refusal
from esnfed_core.files import check_writable, read_file, write_atomically
from esnfed_core.models.model import Model, load_model
from esnfed_core.models.results import BOOKMARK_FILE, OWN_SCORES_FILE, RECORD_FILE, REPORT_FILE, TUNED_FOLDER
from esnfed_core.tables import Panel, Source, read_panel
from esnfed_core.tables.settings import FileSettings
from esnfed_protocols.digest import without_paths
from esnfed_protocols.job import Job
from esnfed_protocols.roster import listed
from esnfed_server.continual import EarlierRun
from esnfed_server.results import write_result
from esnfed_simulations.engine import Engine, SimulatedSite
from esnfed_simulations.partitions import column_of, share_out

ENGINES = ("local", "flower", "network")
# Past this many sites nobody reads each one's report, and writing them would take longer than training.
MOST_SITE_REPORTS = 50

Data = Source | Sequence[Source] | Mapping[str, Source]


@dataclass(frozen=True)
class Run:
    model: Model
    record: dict[str, Any]  # run.json
    own_scores: dict[str, Any]  # each site's comparison of the federation with itself alone

    @property
    def metrics(self) -> dict[str, Any] | None:
        metrics: dict[str, Any] | None = self.record["metrics"]
        return metrics


def simulate(
    job: Job | Mapping[str, Any] | str | Path,
    data: Data,
    out: str | Path | None = None,
    sites: int | None = None,
    engine: str | Engine = "local",
    *,
    partition: str = "even",
    policy: Policy | Sequence[Policy] | None = None,
    progress: Callable[[str], None] = lambda line: None,
) -> Run:
    """Train as `esnfed simulate` does. `data` is a file or frame for each site, or one to share out.

    `policy` is one for all sites or one for each table. Without it, every site permits the job.
    Either way, sites approve the job if it needs that.
    """
    job = Job.of(job)
    run = engine if callable(engine) else _engine_named(engine)
    sources, policies = _named(data), [policy] if isinstance(policy, Policy) else list(policy or ())
    if len(policies) not in (0, 1, len(sources)):
        raise EsnfedError(
            f"There are {len(policies)} policies for {len(sources)} files. Give one, or one each."
        )
    if out is not None:
        check_writable(Path(out))
    panels = _read_sites(job, sources, sites, partition, policies or [Policy()])
    if len(panels) > MOST_SITE_REPORTS:
        job = job.model_copy(update={"federation": job.federation.model_copy(update={"deliver": False})})
    policies = [_in_job_names(each, job) for each in policies or [Policy.permitting(job, len(panels))]]
    if len(sources) == 1:
        # One file has one set of units, however it is shared out.
        policies = [each.model_copy(update={"differing_columns": job.data.names}) for each in policies]
    with TemporaryDirectory(prefix="esnfed-") as scratch:
        result = Path(scratch, "result")
        members = [
            SimulatedSite(name, panel, rules, Path(scratch, "sites", name))
            for (name, panel), rules in zip(panels.items(), cycle(policies))
        ]
        if job.resumes is not None and job.privacy.epsilon is None:
            _bring_bookmarks(job, members)
        _approve(job, members)
        run(job, members, result, progress)
        files = {Path(path.name): path.read_bytes() for path in result.iterdir() if path.is_file()}
        record = json.loads(files[Path(RECORD_FILE)])
        for site in members if job.federation.deliver else ():
            write_due_report(site.name, site.data, site.policy, site.folder, record["run"])
            files |= _kept_from(site, record["run"])
        if out is not None:
            write_result(Path(out), {str(name): content for name, content in files.items()})
        own = {
            name.parent.name: json.loads(text) for name, text in files.items() if name.name == OWN_SCORES_FILE
        }
        return Run(load_model(result), record, own)


def _in_job_names(policy: Policy, job: Job) -> Policy:
    """A policy for a table that has been read already, and so spells its columns as the job does."""
    own = {name: policy.file.columns.get(name, name) for name in job.data.names}
    changes: dict[str, Any] = {"file": FileSettings(wide=policy.file.wide)}
    if policy.columns is not None:
        changes["columns"] = tuple(name for name in own if own[name] in policy.columns)
    changes["differing_columns"] = policy.differing_in(job)
    for key in ("require_entity", "require_time", "customer"):
        if (required := getattr(policy, key)) is not None:
            changes[key] = next((name for name in own if own[name] == required), required)
    return policy.model_copy(update=changes)


def _approve(job: Job, sites: Sequence[SimulatedSite]) -> None:
    if job.resumes is not None:
        EarlierRun.of(job)  # says what is wrong with a folder that cannot be resumed
    as_sent = without_paths(job)
    for site in sites:
        if site.policy.approval_needed(job):
            Approvals(site.folder).grant(as_sent)


def _engine_named(name: str) -> Engine:
    one_of("engine", name, ENGINES)
    engine: Engine = import_module(f"esnfed_simulations.{name}").run
    return engine


def _bring_bookmarks(job: Job, sites: Sequence[SimulatedSite]) -> None:
    """A real site has kept its own. A simulated one starts empty, and takes it from the earlier result."""
    earlier = EarlierRun.of(job)
    assert earlier is not None
    if missing := earlier.follows.keys() - {site.name for site in sites}:
        raise EsnfedError(
            f"The earlier run had data from {listed(missing)}. A site is known by its file's name, so give "
            "each site's file the same name again, in another folder if need be."
        )
    for site in sites:
        if run := earlier.follows.get(site.name):
            content = read_file(Path(str(job.resumes), "sites", site.name, BOOKMARK_FILE))
            write_atomically({site.folder / "runs" / run / BOOKMARK_FILE: content}, private=True)


def _kept_from(site: SimulatedSite, run: str) -> dict[Path, bytes]:
    folder, kept = site.folder / "runs" / run, Path("sites", site.name)
    names = (REPORT_FILE, OWN_SCORES_FILE, BOOKMARK_FILE, f"{TUNED_FOLDER}/[!.]*")
    found = {kept / path.relative_to(folder): path for name in names for path in folder.glob(name)}
    found |= {kept / path.name: path for path in site.folder.glob(AUDIT_FILE)}
    return {name: path.read_bytes() for name, path in found.items()}


def _read_sites(
    job: Job,
    sources: Mapping[str, Source],
    n_sites: int | None,
    partition: str,
    policies: Sequence[Policy],
) -> dict[str, Panel]:
    """One person owns every site here, so a file that cannot be read says why before anything starts."""
    if n_sites is not None and n_sites < 1:
        raise EsnfedError(f"sites must be at least 1, but is {n_sites}.")
    shares_out = partition != "even" or n_sites not in (None, len(sources))
    if shares_out and len(sources) > 1:
        raise EsnfedError(f"Each of the {len(sources)} files is one site. To share data out, give one file.")
    if shares_out and job.resumes is not None:
        raise EsnfedError(
            "Shared out afresh, some rows would count twice. To resume, give a file for each site."
        )
    private = job.privacy.epsilon is not None
    panels = {}
    for (name, source), policy in zip(sources.items(), cycle(policies)):
        group = column_of(partition)
        if private and policy.customer and policy.unit_of(job):
            if group is not None:
                raise EsnfedError(
                    "A policy's customer cannot go with a partition by column. Give a file each."
                )
            group = policy.customer
        panels[name] = read_panel(
            source, job.data, classes=job.task.labels, file=policy.file, lenient=private, group=group
        )
        try:
            job.settled(panels[name], private=private)
        except Refusal as refusal:
            raise EsnfedError(f"{name} cannot take part: {refusal}.") from None
    if shares_out:
        (whole,) = panels.values()
        shares = share_out(whole, job, n_sites, partition)
        panels = {f"site-{at + 1:0{len(str(len(shares)))}}": share for at, share in enumerate(shares)}
    return panels


def _named(data: Data) -> dict[str, Source]:
    if isinstance(data, Mapping):
        sources = dict(data)
    else:
        given = list(data) if isinstance(data, list | tuple) else [data]
        paths = [Path(source).resolve() for source in given if isinstance(source, str | Path)]
        for path in {path for path in paths if paths.count(path) > 1}:
            raise EsnfedError(f"{path} is given twice, so its records would count twice. Give it once.")
        names = [re.sub(r"[^a-z0-9]+", "-", path.stem.lower())[:40].strip("-") for path in paths]
        if len(set(names) - {""}) < len(given):
            names = [f"site-{at + 1}" for at in range(len(given))]
        sources = dict(zip(names, given, strict=True))
    if not sources:
        raise EsnfedError("There is no data. Give a file or a data frame for each site.")
    return sources
