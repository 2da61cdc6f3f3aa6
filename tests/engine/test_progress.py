"""What a log shows of a run."""

from types import SimpleNamespace

from streampca.cli import progress


def lines(monkeypatch, capsys, events):
    clock = SimpleNamespace(now=100.0)
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=lambda: clock.now))
    with progress.showing_progress() as show:
        for seconds, *event in events:
            clock.now += seconds
            show(*event)
    return capsys.readouterr().err.splitlines()


def test_a_long_stage_has_a_line_now_and_then(monkeypatch, capsys):
    assert lines(monkeypatch, capsys, [(1, "fitting", 100 * second, 2500) for second in range(26)]) == [
        "fitting: 1,000 of 2,500 rows, 100 rows/s, 0:00:15 left",
        "fitting: 2,000 of 2,500 rows, 100 rows/s, 0:00:05 left",
        "fitting: 2,500 of 2,500 rows, 100 rows/s, 0:00:00 left",
    ]


def test_hundreds_of_quick_passes_do_not_flood_it(monkeypatch, capsys):
    stages = ["reading", *(f"pass {number}" for number in range(1, 101)), "scoring"]
    shown = lines(monkeypatch, capsys, [(0.125, stage, done, 8) for stage in stages for done in (0, 8)])
    assert [line.partition(":")[0] for line in shown] == ["reading", "pass 1", "pass 41", "pass 81", "scoring"]
