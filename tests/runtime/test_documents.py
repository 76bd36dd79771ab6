import contextlib
import json

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from handspan.runtime.documents import parse_document, read_bytes, read_document
from handspan.runtime.nodes import read_node
from handspan.types.errors import ConfigError

texts = st.text(st.characters(exclude_categories=["Cs"]), max_size=8)
data = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | texts,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner, max_size=3),
    max_leaves=12,
)


class Quoting(yaml.SafeDumper):
    """Quotes all text, since YAML 1.1 and 1.2 differ on which words need it."""


Quoting.add_representer(str, lambda dumper, text: dumper.represent_scalar("tag:yaml.org,2002:str", text, '"'))


@given(data, st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]), st.sampled_from(["\n", "\r\n"]))
def test_what_others_write_reads_back(value, encoding, line_end):
    for text in (
        yaml.dump([value], Dumper=Quoting),
        json.dumps([value], indent="\t"),
        json.dumps([value], ensure_ascii=False),
    ):
        saved = text.replace("\n", line_end).encode(encoding)
        assert parse_document(saved, "x") == parse_document(saved, "x", {}) == [value]


@given(
    st.lists(st.sampled_from([*"[]{}:,-?|>'\"#\t\n\n  a1\\\0é", "&a ", "*a", "<<", ": ", "---", "!!set "]))
)
def test_any_text_gives_data_or_a_config_error(pieces):
    for places in (None, {}):
        with contextlib.suppress(ConfigError):
            json.dumps(parse_document("".join(pieces).encode(), "x", places), allow_nan=False)


def test_words_dates_and_keys_stay_text():
    text = b"200: [no, on, 2024-01-31, 12:30, 01234, .inf, 1e999, =, '1', !!str 2, TRUE, ~, -3, 1e3, 1.5]"
    assert parse_document(text, "x") == {
        "200": [
            "no",
            "on",
            "2024-01-31",
            "12:30",
            "01234",
            ".inf",
            "1e999",
            "=",
            "1",
            "2",
            True,
            None,
            -3,
            1e3,
            1.5,
        ]
    }


def test_aliases_and_merges():
    text = b"a: &a {x: 1, y: 2}\nb: &b {z: 3}\nc:\n  y: 9\n  <<: [*a, *b]\nd: *b\n---\n"
    assert parse_document(text, "x", {}) == yaml.safe_load(text.removesuffix(b"---\n"))


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}, *a{n}]\n" for n in range(50))
CHAIN = "a0: &a0 []\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(300))


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("x.yaml", b"a: 1\nb:\n\t- c", "line 3.*spaces, not tabs"),
        ("x.yaml", b"a: 1\nb: Note: this", "line 2.*put quotes"),
        ("x.yaml", b'a: "C:\\Users\\ann"', "line 1.*Windows path"),
        ("x.yaml", "a:\xa01\nb: 2".encode(), "no-break spaces"),
        ("x.yaml", b"a: {key: ${KEY}}", "line 1.*quotes around a value"),
        ("x.json", b"// note\n{}", "line 1.*no comments"),
        ("x.yaml", b"a: {{ user }}", "line 1.*in quotes"),
        ("x.yaml", b"a: 1\nb: caf\xe9", "line 2.*UTF-8"),
        ("x.yaml", b"a: 1\nb: \x07", "line 2.*U\\+0007"),
        ("x.yaml", b"a: &a [*a]", "line 1.*&a"),
        ("x.yaml", b"a: !include b", "line 1.*tag"),
        ("x.yaml", b"a: !!python/object/apply:os.getpid []", "line 1.*tag"),
        ("x.yaml", b"a: 1\n---\nb: 2", "2 documents"),
        ("x.json", b'{\n"a": 1\n"b": 2}', "line 3.*not valid JSON"),
        ("x.yaml", BOMB.encode(), "aliases repeat"),
        ("x.yaml", b"a: &a " + b"x" * 100_000 + b"\nb: [" + b"*a," * 1000 + b"]", "aliases repeat"),
        ("x.yaml", CHAIN.encode(), "nested over"),
        ("x.yaml", b"a: " + b"[" * 1_000_000, "nested over"),
        ("x.json", b"[" * 1_000_000, "nested over"),
        ("x.json", b"[" * 300 + b"]" * 300, "nested over"),
        ("x.json", b"[" * 201 + b"]" * 201, "nested over"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_errors_name_the_file_and_the_cause(name, text, expected):
    with pytest.raises(ConfigError, match=f"^{name}.*{expected}"):
        parse_document(text, name)


def test_missing_and_oversized_files(tmp_path):
    with pytest.raises(ConfigError, match="Cannot read"):
        read_document(tmp_path / "none.yaml")
    (tmp_path / "big").write_bytes(b" " * 1_000_001)
    with pytest.raises(ConfigError, match="limit of 1 MB"):
        read_bytes(tmp_path / "big", 1_000_000)


def test_nodes_know_their_lines(tmp_path):
    path = tmp_path / "x.yaml"
    path.write_text("# top\ncases:\n  - &first\n    version: 1.10\n  - *first\n  - promt: hi\n")
    cases = read_node(path)["cases"]
    assert [cases.line, cases[0]["version"].line, cases[1]["version"].line] == [2, 4, 5]
    assert cases[0]["version"].text == "1.10"
    with pytest.raises(ConfigError, match=r"x.yaml, line 6: unknown key 'promt'. Did you mean 'prompt'\?"):
        cases[2].check_keys(["prompt", "version"])


@pytest.mark.parametrize("text", ["a: 1\nb: 2\na: 3", '{"a": 1,\n"b": "\\ud83d\\ude00",\n"a": 3}'])
def test_a_repeated_key_is_refused_only_in_files_read_with_lines(tmp_path, text):
    (path := tmp_path / "x").write_text(text)
    assert read_document(path)["a"] == 3
    with pytest.raises(ConfigError, match="line 3: 'a' is already set on line 1"):
        read_node(path)
