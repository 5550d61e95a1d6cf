import csv
import json
import shutil
import signal
import statistics
from pathlib import Path

import pytest
from filelock import FileLock
from hypothesis import given
from hypothesis import strategies as st
from training.small_runs import assert_same_run, launch, signal_at

from sra_ffcv.cli import main
from sra_ffcv.errors import InputError
from sra_ffcv.training.recipe import Recipe
from sra_ffcv.training.run_folder import RunFolder
from sra_ffcv.training.sweep import table
from sra_ffcv.training.sweep.grid import Row, grid

GRID = "--vary", "variant", "basic", "sra", "--seeds=2"


@pytest.fixture(scope="module")
def command(quick, shades):
    return lambda out, *flags, data=shades: ["sweep", str(quick), f"--data={data}", f"--out={out}", *flags]


@pytest.fixture(scope="module")
def swept(command, tmp_path_factory):
    main(command(out := tmp_path_factory.mktemp("swept"), *GRID))
    return out


def printed_rows(text):
    lines = [line for line in text.splitlines() if line.startswith("| ") and "---" not in line]
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines]


def sheet(folder):
    return list(csv.DictReader((folder / "results.csv").read_text("utf-8-sig").splitlines()))


def test_the_table_has_the_last_epoch_s_mean_and_deviation_and_all_hours(command, swept, capsys):
    main(command(swept, *GRID))
    output = capsys.readouterr().out
    assert "epoch 1" not in output and "20 images of val.beton" in output
    for cells, row in zip(printed_rows(output)[1:], sheet(swept), strict=True):
        runs = [RunFolder(swept / f"variant={cells[0]}" / f"seed-{seed}") for seed in (0, 1)]
        assert [run.recipe().seed for run in runs] == [0, 1]
        assert runs[0].recipe().depth == {"basic": 0, "sra": 2}[cells[0]]
        losses = [run.metrics()[-1]["val_loss"] for run in runs]
        mean, deviation = statistics.mean(losses), abs(losses[0] - losses[1]) / 2**0.5
        assert cells[1] == "2" and cells[4] == f"{mean:.3f} ± {deviation:.3f}" and deviation > 0
        assert float(row["val_loss_deviation"]) == pytest.approx(deviation)
        seconds = sum(line["device_seconds"] for run in runs for line in run.metrics())
        assert float(row["device_hours"]) == pytest.approx(seconds / 3600)


def test_a_stopped_sweep_continues_and_grows_to_the_same_runs(command, swept, tmp_path, capsys):
    first = command(tmp_path, "--vary", "variant", "sra", "--seeds=1")
    with signal_at(1, 1, signal.SIGTERM), pytest.raises(SystemExit, match="143"):
        main(first)
    capsys.readouterr()
    main([*first, "--show"])
    assert printed_rows(capsys.readouterr().out)[1][:3] == ["sra", "0 of 1", "-"]
    main(command(tmp_path, "--vary", "variant", "sra", "basic", "--seeds=2"))
    assert capsys.readouterr().out.count("Continuing") == 1
    assert_same_run(tmp_path / "variant=sra/seed-0", swept / "variant=sra/seed-0")
    assert_same_run(tmp_path / "variant=sra/seed-1", swept / "variant=sra/seed-1")


def test_a_search_chooses_on_held_out_images_and_measures_the_winner_on_val(command, tmp_path, capsys):
    harmful = "--variant=randaugment", "--operators=Invert", "--epochs=4"  # Twice inverted is unchanged.
    main(
        command(tmp_path, *harmful, "--vary", "depth", "1", "2", "--search", "--search-seeds=1", "--seeds=2")
    )
    searched, final = capsys.readouterr().out.split("The best row is depth 2.")
    assert "on 8 held-out training images" in searched and "images of val.beton" not in searched
    assert "Training wrn_10_1 on 72 images" in searched and "Training wrn_10_1 on 80 images" in final
    assert [row["seeds"] for row in sheet(tmp_path / "search")] == ["1", "1"]
    assert [(row["depth"], row["seeds"]) for row in sheet(tmp_path / "final")] == [("2", "2")]
    assert "20 images of val.beton" in final


def test_a_search_never_measures_its_winner_on_the_images_that_chose_it(command, shades, tmp_path, capsys):
    data = shutil.copytree(shades, tmp_path / "data", ignore=shutil.ignore_patterns("val.*"))
    main(command(tmp_path, "--vary", "depth", "1", "--search", "--seeds=1", "--epochs=1", data=data))
    assert "no unseen images" in capsys.readouterr().out and not (tmp_path / "final").exists()


def test_a_failed_or_busy_run_does_not_hold_up_the_others(command, tmp_path, capsys):
    busy = tmp_path / "lr=0.2/seed-0"
    with FileLock(busy / ".sweep-lock"), pytest.raises(SystemExit, match=r"(?s)failed.*lr=1e30.*finite"):
        main(command(tmp_path, "--vary", "lr", "1e30", "0.2", "0.1", "--seeds=1", "--epochs=1"))
    output = capsys.readouterr().out
    assert [cells[1] for cells in printed_rows(output)[1:]] == ["0 of 1", "0 of 1", "1"]
    assert f"Leaving {busy}" in output


def test_other_settings_or_data_are_refused_before_any_training(command, swept, shades, tmp_path):
    more = "--vary", "variant", "euclidean", "basic"
    with pytest.raises(SystemExit, match="epochs was 2, now 3"):
        main(command(swept, *more, "--epochs=3"))
    data = shutil.copytree(shades, tmp_path / "data", ignore=shutil.ignore_patterns("val.*"))
    with pytest.raises(SystemExit, match="other data"):
        main(command(swept, *more, data=data))
    assert not (swept / "variant=euclidean").exists()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--vary depth=1,2", "no values"),
        ("--vary depth 1,2", "by spaces"),
        ("--vary dpeth 1 2", "Did you mean depth"),
        ("--vary magnitude 0.5 9", "magnitude cannot be"),
        ("--vary epsilon 1 1.0", "same settings"),
        ("--vary seed 0 1", "--seeds"),
        ("--vary depth 1 2 --depth 3", "second time"),
        ("--vary variant basic sra --depth 3", "would undo what the variant basic"),
        ("--vary variant sra nothing", "nothing is neither"),
        ("--vary drop-operators Rotate Spin", "Spin"),
        ("--vary model wrn_10_1 wrn_11_1", "no model 'wrn_11_1'"),
        ("--vary holdout 0.1 0.2 --search", "cannot be varied"),
        ("--search", "--vary"),
        ("--seeds 0", "at least 1"),
        ("--seeds 1000000", "limit"),
    ],
)
def test_a_mistake_is_named_and_leaves_nothing(command, tmp_path, flags, message):
    with pytest.raises(SystemExit, match=message):
        main(command(tmp_path / "out", *flags.split()))
    assert not (tmp_path / "out").exists()


def test_rows_are_every_combination_with_variants_under_the_varied_keys():
    axes = [["variant", "randaugment,tied", "sra"], ["own-magnitudes", "{Rotate: 0.1}"], ["depth", "1", "3"]]
    rows = grid("cifar10-wrn-28-10", axes, Path("out"), overrides={"seed": 5, "batch_size": 64})
    assert [(row.recipe.copies, row.recipe.depth) for row in rows] == [(2, 1), (2, 3), (1, 1), (1, 3)]
    assert all(row.recipe.own_magnitudes == {"Rotate": 0.1} and row.recipe.lr == 0.05 for row in rows)
    assert [recipe.seed for recipe, _ in rows[0].runs()] == [5, 6, 7]
    with pytest.raises(InputError, match="same settings"):
        grid("demo", [["depth", "1", "1"]], Path("out"))


@given(st.lists(st.text() | st.text("./ -_a", min_size=130), min_size=2, max_size=2, unique=True))
def test_any_values_get_folders_of_their_own_inside_the_sweep(texts):
    first, second = (Row({"variant": text}, Recipe(), Path("out"), 1).folder for text in texts)
    assert first != second and first.parent == Path("out") and len(first.name.encode()) < 255


def test_values_stay_text_in_both_tables(tmp_path):
    rows = [Row({"variant": text}, Recipe(), tmp_path, 1) for text in ("=1+1", "a|<b>\nc")]
    table.save(rows)
    assert sheet(tmp_path)[0]["variant"] == "'=1+1"
    assert r"| a\|\<b> c |" in table.markdown(rows)


def test_two_ranks_share_every_run_and_print_one_table(command, tmp_path):
    both = command(tmp_path / "out", "--vary", "depth", "1", "2", "--seeds=1", "--epochs=1")
    codes, logs = launch(tmp_path, both, both)
    assert codes == [0, 0], logs
    assert [len(printed_rows(log)) for log in logs] == [3, 0]
    line = json.loads((tmp_path / "out/depth=2/seed-0/metrics.jsonl").read_text())
    assert line["ranks"] == 2 and line["device_seconds"] == pytest.approx(2 * line["seconds"])
