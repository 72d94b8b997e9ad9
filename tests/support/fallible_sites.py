"""Real sites in this process, behind a transport that records everything and can lose any of them."""

from collections import Counter

import numpy as np
import polars as pl

from esnfed_client.guards.approvals import Approvals
from esnfed_client.guards.audit import AUDIT_FILE, AuditLog
from esnfed_client.guards.policy import Policy
from esnfed_client.reporting import write_due_report
from esnfed_client.site import Site
from esnfed_core.statistics.moments import Moments
from esnfed_protocols import messages as m
from esnfed_protocols.answer import packing_of, unflatten
from esnfed_protocols.digest import job_digest
from esnfed_protocols.job import Job
from esnfed_protocols.pieces import CutQuery
from esnfed_protocols.roster import make_identities
from esnfed_protocols.secure_sum.packing import RunningTotal
from esnfed_server.federation.federation import Federation

MOMENTS = Moments(center=np.zeros(3))


def make_job(**tables):
    """Every row is a training row, so that a sum of moments is easy to work out by hand."""
    return Job.of(
        {
            "data": {"inputs": ["a", "b"], "target": "y"},
            "task": {"kind": "regress", "washout": 0},
            "validation": {"folds": 2, "holdout": 0},
            "federation": {"timeout": 0.05, "wait": 0.05, "min_sites": 3},
        }
        | tables
    )


def make_table(seed, rows=200):
    values = np.random.default_rng(seed).normal(size=(rows, 3))
    return pl.DataFrame(values, schema=["a", "b", "y"], orient="row")


def approve_on_opening(site, request):
    """What an operator who agrees to every job would have done by now."""
    if isinstance(request, m.Open):
        job, approvals = Job.model_validate_json(request.job), Approvals(site.folder)
        if site.policy.approval_needed(job) and job_digest(job) not in approvals:
            approvals.grant(job)


class Consortium:
    """Sites a, b, c, ... It is also their transport. Their operators approve any job, if `approving`."""

    def __init__(self, folder, n_sites=3, policy=None, approving=True, absences=False):
        self.folder, self.approving = folder, approving
        self.names = list("abcdefghijklmnop"[:n_sites])
        self.identities = dict(
            zip(self.names, make_identities(self.names, allows_absences=absences), strict=True)
        )
        self.roster = self.identities["a"].roster
        self.tables = {name: make_table(seed) for seed, name in enumerate(self.names)}
        self.policies = dict.fromkeys(self.names, policy or Policy())
        self.sites, self.down, self.recording, self.notes = {}, set(), [], []
        self.before = lambda name, request: None
        self.tamper = lambda name, request, reply: reply
        self.restart(*self.names)

    def restart(self, *names):
        for name in names:
            self.sites[name] = Site(
                self.identities[name], self.tables[name], self.policies[name], self.folder / name
            )
            self.down.discard(name)

    def replace(self, name, table=None, policy=None):
        self.tables[name] = self.tables[name] if table is None else table
        self.policies[name] = policy or self.policies[name]
        self.restart(name)

    def lose(self, names, at, then=None):
        """These sites die as their next request of kind `at` arrives; `then(name)` follows."""
        doomed = set(names)

        def before(name, request):
            if name in doomed and request.kind == at:
                doomed.remove(name)
                self.down.add(name)
                return then
            return None

        self.before = before

    def federation(self, job=None, run_id="run", **options):
        return Federation(
            job or make_job(), self, self.roster, run_id=run_id, progress=self.notes.append, **options
        )

    def sum_once(self, job=None, query=MOMENTS):
        with self.federation(job) as federation:
            return federation.sum(query)

    def write_reports(self, run="run"):
        for name, site in self.sites.items():
            write_due_report(name, self.tables[name], site.policy, site.folder, run)

    def assert_total_of(self, names, total):
        pooled = pl.concat(self.tables[name].select("a", "b", "y") for name in names).to_numpy()
        assert total["count"].tolist() == [len(pooled)] * 3
        np.testing.assert_allclose(total["sum"], pooled.sum(axis=0), rtol=1e-11)
        np.testing.assert_allclose(total["squares"], (pooled**2).sum(axis=0), rtol=1e-12)

    def replies(self, kind):
        outcomes = ((name, m.unpack_reply(reply).outcome) for name, _, reply in self.recording)
        return [(name, outcome) for name, outcome in outcomes if outcome.kind == kind]

    def requests(self):
        return Counter(request.kind for _, request, _ in self.recording)

    def audited(self, name):
        return [
            each for each in AuditLog(self.folder / name / AUDIT_FILE).entries() if each.what != "approved"
        ]

    def handle(self, name, content):
        if self.approving:
            approve_on_opening(self.sites[name], m.unpack_request(content))
        return self.sites[name].handle(content)

    def connected(self):
        return [name for name in self.sites if name not in self.down]

    def exchange(self, requests, timeout):
        for name, content in requests.items():
            request = m.unpack_request(content)
            afterwards = self.before(name, request)
            if name not in self.down:
                reply = self.tamper(name, request, self.handle(name, content))
                self.recording.append((name, request, reply))
                yield name, reply
            if afterwards:
                afterwards(name)


def pieces_of(query):
    return CutQuery(query).pieces(held=())


class StandInHub:
    """Sends whatever a test tells it to, to one site at a time."""

    def __init__(self, consortium, job=None, run="run"):
        self.consortium, self.job, self.run, self.step = consortium, job or make_job(), run, 0
        job_json = self.job.model_dump_json().encode()
        self.opening = {"nonce": bytes(32), "job": job_json, "roster": consortium.roster.fingerprint}
        self.context = m.run_context(m.Open(run=run, step=1, **self.opening))
        self.keys = {name: self.send(name, m.Open, step=1, **self.opening).key for name in consortium.names}

    def pack(self, request, step=None, **fields):
        self.step = step or self.step + 1
        return m.pack(request(run=self.run, step=self.step, **fields))

    def send(self, name, request, **fields):
        return m.unpack_reply(self.consortium.handle(name, self.pack(request, **fields))).outcome

    def upload(self, name, query=MOMENTS, cohort=None, step=None):
        keys = {site: self.keys[site] for site in cohort or self.keys}
        return self.send(name, m.Upload, step=step, query=pieces_of(query), cohort=keys)

    def total_of(self, uploads, query=MOMENTS):
        shapes = query.shapes(self.job)
        total = RunningTotal(packing_of(query, shapes, len(uploads)))
        for upload in uploads:
            total.add_masked(upload.masked)
        return unflatten(total.read(), shapes)


def assert_refused(outcome, words):
    assert isinstance(outcome, m.Refused), outcome.kind
    assert words in outcome.reason
