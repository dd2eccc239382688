"""Steps in a config and in code: what is refused, and where."""

import pytest

from schedsup import BackgroundScheduler, SchedsupError
from schedsup.config import ConfigError, declare_entry, load_config, yaml_file
from schedsup.config.editing import remove_entry
from schedsup.entries.problems import Invalid
from schedsup.state.catalog import Catalog

ROOTS = "- {name: one, when: '@daily'}\n- {name: two, when: '@daily'}\n"


def load(tmp_path, entries, defaults=""):
    path = tmp_path / "schedsup.yaml"
    path.write_text(f"defaults: {{command: 'true'{defaults}}}\nentries:\n{entries}")
    return load_config(path, {"TZ": "UTC"})


@pytest.mark.parametrize(
    ("steps", "line", "words"),
    [
        (["a, after: onr"], 5, 'no entry "onr"\n    fix: did you mean "one"?'),
        (["a, after: a"], 5, "a cycle: a after a"),
        (["a, after: [one, b]", "b, after: a", "c, after: b"], 6, "a cycle: b after a after b"),
        (["a, after: one", "b, after: [a, two]", "c, after: b"], 6, '"one" and "two"'),
        (["a, after: []"], 5, "after: is empty"),
        (["a, after: one, when: '@daily'"], 5, "when: cannot stand beside after"),
        (["a, after: one, overlap: skip"], 5, "overlap: cannot stand beside after"),
        (["a, after: one, catch_up: all"], 5, "catch_up: cannot stand beside after"),
        (["a, after: one, max_delay: 1m"], 5, "max_delay: cannot stand beside after"),
        (["a, when: manual, after_on: done"], 5, "applies only to a step"),
        (["a, when: nonsense", "b, after: a"], 5, 'entry "a": when'),
    ],
)
def test_a_fault_is_told_once_with_its_line(tmp_path, steps, line, words):
    with pytest.raises(ConfigError) as raised:
        load(tmp_path, ROOTS + "".join(f"- {{name: {step}}}\n" for step in steps))
    [problem] = raised.value.problems
    assert (problem.file, problem.line) == (str(tmp_path / "schedsup.yaml"), line)
    assert words in str(problem)


def test_a_long_chain_may_be_written_backwards_under_any_defaults(tmp_path):
    chain = "".join(f"- {{name: s{n}, after: s{n + 1}}}\n" for n in range(1500))
    defaults = ", catch_up: skip, overlap: reject, when: '@daily', not_on: weekends"
    step = load(tmp_path, chain + "- {name: s1500}\n", defaults).schedules["s0"]
    assert (step.when.text, step.period, step.rules.catch_up) == ("manual", None, "once")


def test_a_step_in_code_is_a_problem_while_the_config_lacks_its_upstream(tmp_path):
    catalog = Catalog(first := load(tmp_path, ROOTS))
    catalog.declare({"a": declare_entry(first, "a", None, {"after": "two"})})
    catalog.reconfigure(load(tmp_path, ROOTS.replace("two", "three")), ["two", "three"])
    assert 'no entry "two"' in "".join(catalog.problems)
    catalog.reconfigure(first, ["two", "three"])
    assert not catalog.problems


def test_an_upstream_is_not_removed_from_the_file(tmp_path):
    (path := tmp_path / "schedules.toml").write_text(
        '[defaults]\ncommand = "true"\n[[entries]]\nname = "one"\nwhen = "@daily"\n'
        '[[entries]]\nname = "a"\nafter = "one"\n'
    )
    with pytest.raises(SchedsupError, match="'a' comes after 'one'"):
        remove_entry(path, "one")
    assert remove_entry(path, "a")
    assert remove_entry(path, "one")


def test_code_is_refused_whatever_would_break_the_graph(tmp_path):
    with BackgroundScheduler(state_dir=tmp_path / "state") as scheduler:
        scheduler.add("root", "manual", command="true")
        scheduler.add("other", "manual", command="true")
        scheduler.add("a", after="root", command="true")
        scheduler.add("b", after=["root", "a"], command="true")
        scheduler.add("soon", "in 20s", command="true")
        for words, name, keys in (
            ("no entry", "c", {"after": "nobody"}),
            ("a cycle", "root", {"after": "b"}),
            ("two entries", "a", {"after": "other"}),
            ("no entry|not an entry", "c", {"after": "soon"}),
            ("not stored", "c", {"after": "a", "stored": True}),
        ):
            with pytest.raises((ConfigError, SchedsupError), match=words):
                scheduler.add(name, command="true", **keys)
        with pytest.raises(SchedsupError, match="'b' comes after 'a'"):
            scheduler.remove("a")
        scheduler.remove("b")
        scheduler.remove("a")


def test_yaml_takes_colons_in_brackets():
    text = "a: 1\nb: [etl:extract, holidays:GB-ENG, at 2027-03-06 11:00]\n"
    assert yaml_file.parse(text)["b"] == ["etl:extract", "holidays:GB-ENG", "at 2027-03-06 11:00"]
    assert yaml_file.find_lines(text)["b", 1] == 2
    for rest in ("c: [", r'c: "\ud800"', r'c: "\UFFFFFFFF"'):
        with pytest.raises(Invalid, match="not valid YAML"):
            yaml_file.parse(text + rest)
