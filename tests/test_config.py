import pytest

from egoverse.config import read_yaml
from egoverse.errors import UsageError


def test_names_that_look_like_numbers_or_dates_stay_as_typed(tmp_path):
    (tmp_path / "a.yaml").write_text("a: [10, 010, 1:30, 2026-01-12, 2026-13-45]", "utf-16")
    assert read_yaml(tmp_path / "a.yaml") == {"a": [10, "010", "1:30", "2026-01-12", "2026-13-45"]}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a: 1\na: 2", "'a' is given twice"),
        ("- a", "not a list"),
        ("a: &a [*a]", "nested over"),
        ("a: &a [*a, *a]", "expands to more than"),
        ("a: !!float x", "not valid YAML"),
        ("a: !!bool x", "not valid YAML"),
        ("a:\n\tb: 1", "line 2"),
    ],
)
def test_a_bad_file_is_named_with_its_fault(tmp_path, text, cause):
    (tmp_path / "a.yaml").write_text(text)
    with pytest.raises(UsageError, match=f"(?s)a.yaml.*{cause}"):
        read_yaml(tmp_path / "a.yaml")
