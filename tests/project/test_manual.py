"""What the manual shows is real: its links, commands, flags, messages and programs."""

import ast
import re
import runpy
import subprocess
import venv

import pytest

from support.commands import ROOT, trainshed
from support.manual import DOCS, PAGES, blocks, command_lines, every_flag, faults, prose
from support.services import free_ports
from trainshed.jobs import NAMES

README = ROOT / "README.md"
OTHER_PROGRAMS_FLAGS = {
    *("--read-only", "--user", "--stop-timeout"),  # Docker
    *("--offline", "--uncompressed", "--publish", "--reproducible"),  # scripts/build-images
    "--platform",  # both
    *("--containers", "--shuffle"),  # scripts/test
    "--model_base_path",  # TensorFlow Serving
}


def links(page):
    """Each target that is not on the web, and its anchor."""
    targets = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page))
    return [((page.parent / path).resolve() if path else page, anchor) for path, anchor in targets]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def run_in_bash(script, folder):
    (folder / "k8s").symlink_to(ROOT / "k8s")
    (command := folder / "trainshed").write_text(f'#!/bin/sh\nexec {ROOT}/scripts/run "$@"\n')
    command.chmod(0o755)
    script = (
        f"set -e\ntrap 'kill $(jobs -p) 2>/dev/null || true' EXIT\nPATH={folder}:$PATH\n{script}"
    )
    done = subprocess.run(["bash", "-c", script], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done


@pytest.mark.parametrize("script", ["options_page.py", "python_page.py"])
def test_a_generated_page_is_current(script):
    written = runpy.run_path(str(ROOT / "scripts" / script))
    assert written["PAGE"].read_text() == written["page"](), f"run scripts/{script}"


def test_links_lead_to_files_and_headings():
    found = [(page.name, path, anchor) for page in PAGES for path, anchor in links(page)]
    assert len(found) > 200
    assert [link for link in found if not link[1].exists()] == []
    assert [link for link in found if link[2] and link[2] not in anchors(link[1])] == []


def test_the_index_leads_to_every_page_and_the_guide_to_every_job():
    index = DOCS / "README.md"
    assert {*PAGES} - {README, index} - {path for path, _ in links(index)} == set()
    for page in (README, DOCS / "guides/which-job.md"):
        assert [name for name in NAMES if name not in page.read_text()] == []


def test_pages_that_the_code_names_exist():
    folders = [ROOT / name for name in ("app", "benchmarks", "examples", "k8s", "scripts", "tests")]
    found = (path for folder in folders for path in folder.rglob("*"))
    files = [path for path in found if ".peers" not in path.parts and path.is_file()]
    texts = [p.read_text() for p in files if p.suffix in (".py", ".yaml", ".sh", ".sbatch")]
    texts += [path.read_text() for path in files if path.parent.name == "scripts"]
    named = {page for text in texts for page in re.findall(r"(?<![\w/])docs/[\w/-]+\.md", text)}
    assert named
    assert sorted(page for page in named if not (ROOT / page).exists()) == []


def test_every_command_has_real_flags_and_values():
    lines = [line for page in PAGES for line in command_lines("".join(blocks(page)))]
    inline = r"`(?:trainshed (?=[a-z])|(?=train ))([^`]+)`"
    lines += [line for page in PAGES for line in re.findall(inline, prose(page))]
    assert len(lines) > 100
    assert {line: found for line in lines if (found := faults(line))} == {}


@pytest.mark.parametrize(
    "line",
    [
        "trian deepwalk",
        "train deepwork",
        "train deepwalk --lora-rank 8",
        "train deepwalk --dim wide",
        "train deepwalk --preset modern",
        "train deepwalk --optimizer={sgd,lion}",
        "predict runs/gcn --beam 2",
        "neighbors RUN --bottom 3",
    ],
)
def test_that_check_notices_a_wrong_command(line):
    assert len(faults(line)) == 1


def test_every_flag_in_the_text_is_real():
    spans = [span for page in PAGES for span in re.findall(r"`([^`]+)`", prose(page))]
    named = {flag for s in spans if s.startswith("--") for flag in re.findall(r"--\w[\w-]*", s)}
    assert len(named) > 100
    assert sorted(named - every_flag() - OTHER_PROGRAMS_FLAGS) == []


def test_troubleshooting_quotes_real_messages():
    trees = (ast.parse(path.read_text()) for path in (ROOT / "app").rglob("*.py"))
    constants = (n.value for tree in trees for n in ast.walk(tree) if isinstance(n, ast.Constant))
    said = "\n".join(value for value in constants if isinstance(value, str))
    quoted = re.findall(r"^\| `([^`]+)` \|", prose(DOCS / "guides/troubleshooting.md"), re.M)
    assert len(quoted) > 20
    assert [words for words in quoted if words not in said] == []


@pytest.mark.parametrize(
    ("line", "offered"),
    [
        ("trainshed sw", "sweep"),
        ("trainshed train gpt-", "gpt-finetune gpt-lm"),
        ("trainshed train deepwalk --walk", "--walks --walk-length"),
    ],
)
def test_the_shell_completes_commands_jobs_and_flags(line, offered):
    asked = {"COMP_WORDS": line, "COMP_CWORD": str(line.count(" "))}
    done = trainshed(env={"_TRAINSHED_COMPLETE": "complete_bash", **asked})
    assert done.stdout.split() == offered.split()


@pytest.mark.thorough
def test_the_listing_is_a_job_that_keeps_the_promise(tmp_path):
    [listing] = blocks(DOCS / "guides/own-jobs.md", "python")
    (job := tmp_path / "job.py").write_text(listing)
    assert "line_fit keeps the promise" in trainshed("check", job).stdout


@pytest.mark.thorough
def test_the_readme_opens_with_a_run_that_prints_what_it_shows(tmp_path):
    done = run_in_bash(blocks(README)[0].replace("scripts/run", "trainshed"), tmp_path)
    assert "warning" not in done.stdout + done.stderr
    shown = blocks(README, "text")[0].splitlines()
    assert [line for line in shown if line not in ["...", *done.stdout.splitlines()]] == []


@pytest.mark.thorough
def test_the_tutorial_runs_as_written(tmp_path):
    tutorial = DOCS / "guides/tutorial.md"
    venv.create(client := tmp_path / "client", with_pip=True)
    subprocess.run([client / "bin/pip", "install", "--quiet", "openai"], check=True)
    script = "".join(blocks(tutorial)).replace("8080", str(free_ports(1)[0]))
    done = run_in_bash(f"PATH={client}/bin:$PATH\n{script}", tmp_path)
    matches = re.findall(r"^exact_match +([\d.]+)", done.stdout, re.M)
    assert float(matches[0]) < 0.5 < float(matches[-1])
    assert re.search(r"val_preference_accuracy +1\.0", done.stdout)
    assert not list((tmp_path / "served").rglob("model.safetensors"))
    for line in "".join(blocks(tutorial, "text")).splitlines():  # figures differ by processor
        assert re.sub(r"\s+[\d.]+", "", line) in re.sub(r"[ \t]+[\d.]+", "", done.stdout)


@pytest.mark.thorough
def test_the_python_example_runs_as_written(tmp_path):
    example = blocks(DOCS / "reference/python.md", "python")[0]
    (tmp_path / "example.py").write_text(example)
    assert (
        "(1797, 32) [('digit3-"
        in run_in_bash(f"{ROOT}/.venv/bin/python example.py", tmp_path).stdout
    )
