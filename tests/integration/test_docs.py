import re
import shlex
from pathlib import Path

from scenes import QUICK, hcft, read_rows

ROOT = Path(__file__).parents[2]


def examples(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(encoding="utf-8"), re.S)


def test_the_python_example_runs(own_cohort, weights, monkeypatch):
    (example,) = examples("reference/python.md", "python")
    monkeypatch.chdir(own_cohort)
    names = {"settings": QUICK | {"encoder": {"name": "resnet18", "weights": weights}}}
    exec(example, names)
    assert names["image"].shape == (3, 32, 32)
    assert names["patches"].shape == (8, 32, 32, 3)
    assert [row["source"] for row in read_rows(own_cohort / "patches/manifest.csv")].count("model") > 0


def test_the_tutorial_runs(weights, tmp_path):
    said = []
    for line in "".join(examples("tutorial.md", "sh")).splitlines():
        _, *arguments = shlex.split(line)
        done = hcft(*arguments, *["--weights", weights] * (arguments[0] == "demo"), cwd=tmp_path)
        assert done.returncode == 0, done.stderr
        said.append(done.stdout)
    assert "synthetic" in said[0]
    assert str(tmp_path / "demo-study") in said[0]
    assert "2 (quick" in said[2]
    assert {row["split"] for row in read_rows(tmp_path / "demo-patches" / "manifest.csv")} == {"train"}
    assert read_rows(tmp_path / "demo-predictions" / "predictions.csv")


def test_every_command_in_the_manual_has_the_flags_that_it_is_shown_with():
    from typer.main import get_command

    from napari_hcft.cli import app

    commands = get_command(app).commands
    for page in [ROOT / "README.md", *(ROOT / "docs").rglob("*.md")]:
        for name, rest in re.findall(
            r"(?:^|`)hcft ([a-z]+)([^`\n]*)", page.read_text(encoding="utf-8"), re.M
        ):
            known = {flag for each in commands[name].params for flag in (*each.opts, *each.secondary_opts)}
            assert set(re.findall(r"--[a-z-]+", rest)) <= known | {"--help"}, (
                f"{page.name}: hcft {name}{rest}"
            )


def test_the_readmes_links_lead_somewhere():
    for target in re.findall(r"\]\(([^)#]+)", (ROOT / "README.md").read_text(encoding="utf-8")):
        assert (ROOT / target).exists()
