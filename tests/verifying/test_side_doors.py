"""What would get round the checks, were it allowed."""

import hashlib
import json

import pytest

from esnfed_core.errors import EsnfedError
from support.witnessed import consortium_for, job_of

JOB = job_of()


def test_a_log_cannot_shed_its_signatures_by_passing_for_an_old_one(tmp_path):
    consortium = consortium_for(tmp_path, JOB)
    with consortium.federation(JOB, kit=consortium.hub):
        pass
    assert not consortium.verify(JOB).finished
    path, lines, previous = tmp_path / "sites/b/audit.jsonl", [], "0" * 64
    for entry in map(json.loads, path.read_text().splitlines()):
        entry = {key: value for key, value in entry.items() if key not in ("signature", "hash")}
        body = json.dumps(entry | {"version": 1, "previous": previous})[:-1]
        previous = hashlib.sha256(body.encode()).hexdigest()
        lines.append(f'{body},"hash":"{previous}"}}\n')
    path.write_text("".join(lines))
    with pytest.raises(EsnfedError, match="b's log of this run is not signed"):
        consortium.verify(JOB)


def test_a_dry_run_is_no_part_of_a_run(tmp_path):
    consortium = consortium_for(tmp_path, JOB)
    with consortium.federation(JOB, kit=consortium.hub) as federation:
        assert len(list(federation._conversation.check("abc"))) == 3
    with pytest.raises(EsnfedError, match="Step 2: the hub sounded the sites out"):
        consortium.verify(JOB)
