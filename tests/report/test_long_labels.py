import pyarrow as pa
import pytest

from streampca.report.long_labels import shortened


@pytest.mark.parametrize("type", [pa.string(), pa.large_string(), pa.binary()])
def test_long_labels_are_cut_between_characters_and_stay_apart(type):
    start = "€" * 1000
    found = shortened(pa.array([start + "a", "short", None, start + "b", start + "a"]).cast(type))
    assert found.type == type
    first, short, missing, other, again = found.cast(pa.string()).to_pylist()
    assert (short, missing) == ("short", None)
    assert first == again != other
    assert first.startswith("€" * 85 + "…")
    assert len(first) < 110
