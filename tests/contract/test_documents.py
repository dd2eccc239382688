import pytest

from schedsup.config.documents import read_document, read_prompt_file, with_prompt_file


@pytest.fixture
def write(tmp_path):
    def write(name, text, mode=0o600):
        (path := tmp_path / name).write_bytes(text.encode())
        path.chmod(mode)
        return path

    return write


def test_yaml_has_numbers_and_flags_only_where_the_contract_does(write):
    text = "contractVersion: 1.0\nenabled: false\njitterMs: 5\nexecution: {model: {id: 4.10}}\n"
    document = read_document(write("a.yaml", text), private=True)
    assert document == {
        "contractVersion": "1.0",
        "enabled": False,
        "jitterMs": 5,
        "execution": {"model": {"id": "4.10"}},
    }
    assert type(document["contractVersion"]) is str


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.json", '{\n"prompt": "hunter2" x}', "a.json:2: not valid JSON"),
        ("a.json", '{"hunter2": 1, "hunter2": 2}', "twice"),
        ("a.json", "[" * 100_000, "nested"),
        ("a.yaml", "a: 1\nprompt: say: hunter2: now", "a.yaml:2: not valid YAML"),
    ],
    ids=["json", "repeat", "deep", "yaml"],
)
def test_a_bad_document_is_refused_without_its_text(write, refused, name, text, cause):
    assert cause in str(refused(read_document, write(name, text), private=False))


def test_only_a_private_file_must_be_its_owners_alone(write, refused, tmp_path):
    (link := tmp_path / "link.json").symlink_to(write("a.json", "{}"))
    for path, cause in ((link, "is a symlink"), (write("b.json", "{}", 0o640), "chmod")):
        assert read_document(path, private=False) == {}
        assert cause in str(refused(read_document, path, private=True))
        assert cause in str(refused(read_prompt_file, path))


def test_a_prompt_file_stands_for_the_prompt(write, refused, tmp_path):
    write("p.md", "\ufeffOne.\r\nTwo.")
    assert with_prompt_file({"promptFile": "p.md"}, tmp_path) == {"prompt": "One.\nTwo."}
    both = {"promptFile": "p.md", "prompt": "hunter2"}
    assert "keep one" in str(refused(with_prompt_file, both, tmp_path))
    assert "q.md" in str(refused(with_prompt_file, {"promptFile": "q.md"}, tmp_path))
    for prose in ("hunter2", "Say hunter2.", "Say hunter2 of docs/a.md", "hunter2\0", None):
        refused(with_prompt_file, {"promptFile": prose}, tmp_path)
