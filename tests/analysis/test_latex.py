"""`--format latex`: tables for a paper."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.user import plateau
from tracker.core import latex

HOSTILE = [
    r"\input{/etc/hostname} 100% & $x_1^2$ #1 {a} ~ <b> | c",
    "[3cm] starts with a bracket",
    "* starts with a star",
    "two\n\nparagraphs ^^5c \x1b[31m \\\\ \\end{tabular}",
    'a "quoted" word, --flag, !`',
    "Ångström, Łódź, β ≥ 2, €5",
    " ".join(map(chr, [*range(0xA1, 0x180), *range(0x391, 0x3CA), *range(0x2010, 0x2027)])),
    "中文 \U0001f600 ą",
]


def body(text):
    lines = text.split("\\midrule\n")[1].split("\\bottomrule")[0].splitlines()
    return [line.removesuffix(r" \\").split(" & ") for line in lines]


def column(*values):
    return [cell for (cell,) in body(latex.table(["x"], [[x] for x in values]))]


@pytest.mark.parametrize(
    ("values", "written"),
    [
        ((0.61234567, 0.05, None), ["0.612", "0.050", "-"]),
        ((123.456789, 7.0), ["123", "7"]),
        ((0.125, 0.1255), ["0.1250", "0.1255"]),  # as they were typed
        ((0.512345, 0.00004321), ["0.512", "4.3e-05"]),  # a p-value is never 0
        ((512.345678, 1.2712345, 9.97123), ["512", "1.3", "10"]),
        ((0.512345, 0.0014321), ["0.512", "0.0014"]),
        ((14.34, 0.3359), ["14.34", "0.3359"]),  # already rounded, so 14.3400 would be untrue
        ((0.99999912, 0.5), ["0.999999", "0.500"]),
        ((-0.0, -0.25, float("inf")), ["0.00", "$-$0.25", "inf"]),
        (("a", 1234.5678912, 0.0123456), ["a", "1235", "0.0123"]),
    ],
)
def test_numbers_have_sensible_digits(values, written):
    assert column(*values) == written


@given(st.lists(st.floats(-1e12, 1e12), min_size=1, max_size=5))
def test_a_rounded_number_keeps_its_sign_and_its_size(values):
    for value, text in zip(values, column(*values), strict=True):
        assert float(text.replace("$-$", "-")) == pytest.approx(value, rel=0.5, abs=0)


def test_the_ends_of_an_interval_share_a_cell_and_differ():
    rows = [["a", 10.51234, 10.50112, 10.52234], ["b", 1.0, None, None]]
    text = latex.table(["group", "gain", "ci_low", "ci_high"], rows)
    assert r"group & gain & interval \\" in text
    assert body(text) == [["a", "10.5", "{[}10.50, 10.52]"], ["b", "1.0", "-"]]


def test_a_wide_table_breaks_its_headings_or_says_that_it_is_too_wide(local):
    def table(n):
        columns = ", ".join(f'0.5 AS "gain of group {k}"' for k in range(n))
        return local("sql", f"SELECT {columns}", "--format", "latex")

    local.launch(plateau())
    assert r"gain of\\group 0" in table(8).stdout and not table(8).stderr
    assert "wider than a page" in table(20).stderr


def test_a_table_has_every_row_and_no_sentence(local):
    local.launch(plateau(q={"from": 0.1, "to": 0.9, "count": 101}, steps=2))
    done = local("runs", "--format", "latex")
    assert len(body(done.stdout)) == 101
    done = local("compare", "claims", "--output", "claims.tex")
    assert re.fullmatch(
        r"(% .*\n(\\.*\n)+(.* \\\\\n|\\.*\n)+\n)+",
        Path("claims.tex").read_text(),
    )
    assert done.stderr
    assert "LaTeX" in local.refused(
        "show", local.value("SELECT min(run_id) FROM runs"), "--spec", "--format", "latex"
    )


@pytest.mark.skipif(not (shutil.which("pdflatex") and shutil.which("pdftotext")), reason="no TeX")
def test_tables_compile_and_print_the_users_text(local):
    run_id = local.launch(plateau(name="50% & more_")).run_ids[0]
    for n, text in enumerate(HOSTILE):
        local.api.tag(run_id, {f"k{n}": text}, mlflow="off")
    own = local("sql", 'SELECT value AS "a_b%" FROM run_tags ORDER BY key', "--format", "latex")
    assert "pdfLaTeX cannot set" in own.stderr
    commands = ["runs"], ["show", run_id], ["compare", "groups"], ["schema", "runs"]
    tables = [own.stdout, *(local(*each, "--format", "latex").stdout for each in commands)]
    Path("paper.tex").write_text(
        "\\documentclass{article}\\usepackage{booktabs}\\begin{document}\n"
        + "\\newpage\n".join(tables)
        + "\\end{document}",
        encoding="utf-8",
    )
    command = ["pdflatex", "-halt-on-error", "-no-shell-escape", "paper.tex"]
    done = subprocess.run(command, capture_output=True, stdin=subprocess.DEVNULL, check=False)
    assert done.returncode == 0, done.stdout[-1500:]
    printed = " ".join(subprocess.check_output(["pdftotext", "paper.pdf", "-"], text=True).split())
    for expected in r"\input{/etc/hostname} 100% & $x", "[3cm] starts", "* starts", "[U+4E2D]":
        assert expected in printed
