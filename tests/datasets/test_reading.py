"""Every format gives the same steps, and a fault is named with its place."""

import tracemalloc

import gymnasium
import minari
import numpy as np
import pytest
from minari.data_collector import EpisodeBuffer

from rl_mpi import UsageError
from rl_mpi.datasets.dataset import BatchPlan, Dataset
from rl_mpi.datasets.options import DatasetOptions
from rl_mpi.datasets.table import Table
from rl_mpi.mpi_tools import Group
from rl_mpi.tasks.loading import load_task
from tests.logs import COLUMNS, LENGTH, GearedRoad, Road, road_arrays, write_csv, write_hdf5

LOG = "episode,x,u,reward,cost\n1,0.5,1,2,0\n1,1.5,2,3,1\n1,2.5,3,4,0\n2,7,1,5,1\n2,8,2,6,1\n"


def table(path, spec=None, time_limit=None, **options):
    return Table(DatasetOptions.parse({"dataset": path, **options}), spec, time_limit)


def log(tmp_path, text, encoding="utf-8", **options):
    (path := tmp_path / "log.csv").write_bytes(text.encode(encoding))
    return table(path, **{"observation_columns": "x", "action_columns": "u"} | options)


def write_minari(arrays, env, *, with_reset_info=True):
    def buffer(rows):
        observations = np.vstack([arrays["observations"][rows], arrays["next_observations"][rows][-1:]])
        if isinstance(env.observation_space, gymnasium.spaces.Dict):
            observations = {"time": observations[:, :1], "wind": observations[:, 1:]}
        steps = (arrays[name][rows] for name in ("actions", "rewards", "terminals", "timeouts"))
        infos = {"cost": np.append([99] * with_reset_info, arrays["costs"][rows])}
        names = "actions", "rewards", "terminations", "truncations"
        return EpisodeBuffer(observations=observations, infos=infos, **dict(zip(names, steps, strict=True)))

    buffers = [buffer(slice(start, start + LENGTH)) for start in range(0, len(arrays["rewards"]), LENGTH)]
    spaces = {"observation_space": env.observation_space, "action_space": env.action_space}
    return minari.create_dataset_from_buffers("road-v0", buffers, **spaces).storage.data_path.parent


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("kind", ["hdf5", "csv", "folder", "minari", "minari of dicts"])
def test_each_format_gives_the_recorded_steps(kind, tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    monkeypatch.setattr("rl_mpi.datasets.hdf5.NUMBERS_IN_BLOCK", 14)
    monkeypatch.setattr("rl_mpi.datasets.csv_log.NUMBERS_IN_BLOCK", 140)
    arrays, env = road_arrays(6), Road()
    if kind == "hdf5":
        read = table(write_hdf5(tmp_path / "road.h5", arrays))
    elif kind == "csv":
        read = table(write_csv(tmp_path / "road.csv", arrays), **COLUMNS)
    elif kind == "folder":
        for name, rows in ("a.h5", slice(20)), ("b.HDF5", slice(20, None)), ("._a.h5", slice(1)):
            write_hdf5(tmp_path / name, {part: array[rows] for part, array in arrays.items()})
        read = table(tmp_path)
    else:
        if "dicts" in kind:
            env.observation_space = gymnasium.spaces.Dict(dict.fromkeys(("time", "wind"), gymnasium.spaces.Box(-1, 10)))
        read = table(write_minari(arrays, env, with_reset_info=kind == "minari"))
    goes_on = ~arrays["terminals"]
    assert np.array_equal(read.arrays["observation"], arrays["observations"])
    assert np.array_equal(read.arrays["next_observation"][goes_on], arrays["next_observations"][goes_on])
    assert np.array_equal(read.arrays["action"], arrays["actions"])
    assert read.summary.costs[:, 0] == pytest.approx(arrays["costs"].reshape(6, LENGTH).sum(axis=1))
    assert read.summary.returns == pytest.approx(arrays["rewards"].reshape(6, LENGTH).sum(axis=1))
    assert read.terminated.all()
    assert read.summary.spec.action_space.high == arrays["actions"].max()


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("\ufeff" + LOG.replace("\n", "\r\n"), {}),
        (LOG.replace("\n", "\r"), {}),
        (LOG.replace(",", "\t"), {}),
        (LOG.replace(",", " , "), {}),
        (LOG.replace(",", ";").replace(".", ","), {"decimal_comma": True}),
        ("Exported by the historian\n\n" + LOG + "\n,,,,\n", {}),
        ("# " + LOG, {}),
        (LOG.replace("\n", ",\n").rstrip(), {}),
        (LOG.upper().replace("0.5", '"5E-1"'), {}),
        (LOG.replace("episode,x", 'batch,"T, in °C"'), {"episode_column": "batch", "observation_columns": "T, in °C"}),
        (LOG.replace(",0\n", ",FALSE\n").replace(",1\n", ",TRUE\n"), {}),
    ],
)
def test_a_log_as_people_save_it_is_read_like_a_clean_one(text, options, tmp_path):
    assert log(tmp_path, text, **options).summary.digest == log(tmp_path, LOG).summary.digest


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (LOG.replace("1.5", ""), "line 3: the column x is empty"),
        (LOG.replace("1.5", "NaN"), "line 3: the column x holds 'NaN'"),
        (LOG.replace("1.5", "1e99"), "line 3: entry 0 of the observations is 1e"),
        ("Title\n" + LOG.replace("1.5", "#N/A"), "line 4: the column x holds '#N/A'"),
        (LOG.replace(",", ";").replace(".", ","), "line 2: .* add --decimal-comma"),
        (LOG.replace("1.5", "1,5"), "line 3: it has 6 cells, and the header has 5"),
        (LOG + "2,9", "line 7: it has 2 cells"),
        (LOG + "1,9,1,1,1", "line 7: the episode 1 goes on after another"),
        (LOG.replace("1.5,2,3,1", "1.5,,,"), "line 3: the action is missing"),
        ("x,u,reward,cost\n1,,,\n2,1,1,1", "line 2: the action is missing"),
        (LOG.replace("\n2,7", "\n,7"), "line 5: the column episode is empty"),
        (LOG.replace("reward", "rewards"), "no column reward, which --reward-column names.*rewards"),
        (LOG.replace("episode", "x"), "line 1: two columns are called x"),
        (LOG.replace("episode", "terminated"), "line 5: the column terminated holds 2"),
        (LOG.replace("1.5", '"1.5'), "Cannot read .*log.csv"),
        (LOG.partition("\n")[0], "holds no step"),
        ("", "has no header"),
    ],
)
def test_a_fault_in_a_log_is_named_with_its_line(text, message, tmp_path):
    with pytest.raises(UsageError, match=message):
        log(tmp_path, text)


def test_case_tells_two_columns_apart(tmp_path):
    text = "t,T,u,reward,cost\n0,300,1,0,0\n1,301,2,0,0"
    assert log(tmp_path, text, observation_columns="T", time_limit=2).arrays["observation"][:, 0].tolist() == [300, 301]
    with pytest.raises(UsageError, match="no column T"):
        log(tmp_path, text.replace("T", "x"), observation_columns=["t", "T"])


def test_a_log_in_another_encoding_gets_a_message(tmp_path):
    with pytest.raises(UsageError, match="must be UTF-8"):
        log(tmp_path, LOG, "utf-16")


def test_a_last_row_may_hold_only_the_final_observation(tmp_path):
    read = log(tmp_path, "x,u,reward,cost,terminated\n1,1,1,0,0\n2,,,,1\n5,2,1,0,0\n6,,,,\n8,1,1,1,\n9,1,1,1,")
    assert (read.lengths.tolist(), read.usable.tolist()) == ([1, 1, 2], [1, 1, 1])
    assert read.terminated.tolist() == [True, False, False]
    assert read.arrays["next_observation"][:3, 0].tolist() == [2, 6, 9]


def test_the_time_limit_cuts_a_log_into_episodes_and_a_fragment_counts_by_its_rate(tmp_path):
    read = log(tmp_path, LOG.replace("episode", "shift"), time_limit=2)
    assert (read.lengths.tolist(), read.usable.tolist()) == ([2, 2, 1], [1, 1, 0])
    assert read.summary.full_costs[:, 0].tolist() == [1, 1, 2]


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("costs", lambda array: None, "no array of numbers called costs"),
        ("rewards", lambda array: array[1:], "19 rows of rewards, and 20 of observations"),
        ("rewards", lambda array: np.where(np.arange(20) == 7, np.nan, array), r"row 7 .*rewards is nan"),
        ("terminals", lambda array: 2 * array, "row 9 .* must be 0 or 1"),
        ("actions", lambda array: np.where(np.arange(20)[:, None] == 3, 2.1, array), r"row 3 .*\[2.1.* lies outside"),
        ("observations", lambda array: array[:, :1], "observations have 1 entries, and the task has 2"),
        ("costs", lambda array: np.column_stack([array, array]), "costs have 2 entries, and the task has 1"),
    ],
)
def test_a_fault_in_an_hdf5_file_is_named(name, change, message, tmp_path):
    arrays = road_arrays(2)
    arrays = {part: array for part, array in (arrays | {name: change(arrays[name])}).items() if array is not None}
    with pytest.raises(UsageError, match=message):
        table(write_hdf5(tmp_path / "road.h5", arrays), load_task("tests.logs:Road", {}).spec)


def test_a_file_that_is_none_of_the_formats_is_refused(tmp_path):
    for name, message in ("a.h5", "Cannot read"), ("a.xlsx", "is neither"), ("a.csv", "needs --observation-columns"):
        (tmp_path / name).write_text("PK")
        with pytest.raises(UsageError, match=message):
            table(tmp_path / name)


@pytest.mark.parametrize(("hold", "found"), [(1, 1), (3, 3), (20, 1)])
def test_held_actions_are_found_and_drawn_where_they_were_chosen(hold, found, tmp_path):
    times = np.arange(120.0) % 40
    arrays = {"observations": times, "next_observations": times + 1, "actions": times // hold, "terminals": times == 39}
    path = write_hdf5(tmp_path / "a.h5", arrays | dict.fromkeys(("rewards", "costs", "timeouts"), 0 * times))
    data = Dataset(DatasetOptions(dataset=path), None, None, Group())
    assert data.summary.spec.action_repeat == found
    (sample,) = data.batches(
        BatchPlan(np.ones(3, bool), 600, hold, 1, np.ones(2)), 1, np.random.default_rng(0), Group()
    )
    assert {*sample.observation[:, 0].tolist()} == {*range(0, 40, hold)}
    assert sample.next_observation.tolist() == (sample.observation + hold).clamp(max=40).tolist()


def test_a_log_whose_episodes_are_not_marked_is_refused(tmp_path):
    (path := tmp_path / "log.csv").write_text("run,time,wind,speed,reward,cost\n" + "1,0,0,1,1,1\n" * 30)
    for spec in None, load_task("tests.logs:Road", {}, LENGTH).spec:
        with pytest.raises(UsageError, match=r"30 steps in which no episode ends.*--episode-column"):
            table(path, spec, **COLUMNS)
        assert table(path, spec, LENGTH, **COLUMNS).lengths.tolist() == [LENGTH] * 3


def test_one_long_episode_does_not_set_the_horizon(tmp_path):
    arrays = road_arrays(40)
    arrays["terminals"][LENGTH - 1] = False
    assert table(write_hdf5(tmp_path / "road.h5", arrays)).summary.horizon == LENGTH


def test_integer_actions_are_choices(tmp_path):
    read = table(write_hdf5(tmp_path / "road.h5", road_arrays(env=GearedRoad())))
    assert read.summary.spec.action_space == gymnasium.spaces.Discrete(3)


@pytest.mark.parametrize("n_step", [1, 3])
def test_a_batch_holds_n_step_transitions_within_the_chosen_episodes(n_step, tmp_path):
    rng, rows = np.random.default_rng(n_step), np.arange(60.0)
    ends, signals = rng.random(60) < 0.2, rng.normal(size=(60, 2))
    terminals = ends & (rng.random(60) < 0.5)
    arrays = {"observations": rows, "actions": rows, "next_observations": rows + 100, "terminals": terminals}
    arrays |= {"rewards": signals[:, 0], "costs": signals[:, 1], "timeouts": ends & ~terminals}
    data = Dataset(DatasetOptions(dataset=write_hdf5(tmp_path / "a.h5", arrays)), None, None, Group())
    episode_of = np.cumsum(np.append(0, ends[:-1]))
    chosen, gamma = np.arange(episode_of[-1] + 1) % 3 > 0, np.array([0.9, 0.5])
    (sample,) = data.batches(BatchPlan(chosen, 800, 1, n_step, gamma), 1, rng, Group())
    firsts = sample.observation[:, 0].int().tolist()
    assert {*firsts} == {*np.flatnonzero(chosen[episode_of])}
    for index, first in enumerate(firsts[:200]):
        window = [row for row in range(first, min(first + n_step, 60)) if episode_of[row] == episode_of[first]]
        expected = sum(gamma**ahead * signals[row] for ahead, row in enumerate(window))
        assert sample.signal[index].tolist() == pytest.approx(expected, abs=1e-5)
        assert sample.discount[index].tolist() == pytest.approx(gamma ** len(window) * (not terminals[window[-1]]))
        assert (sample.next_observation[index], sample.action[index]) == pytest.approx(
            (window[-1] + 100, first / 29.5 - 1)
        )


def test_a_data_set_is_never_in_memory_as_a_whole(tmp_path):
    rows, wide = np.zeros(100_000, np.float32), np.zeros((100_000, 100), np.float32)
    arrays = dict.fromkeys(("actions", "rewards", "costs", "terminals", "timeouts"), rows)
    path = write_hdf5(tmp_path / "a.h5", arrays | {"observations": wide, "next_observations": wide})
    tracemalloc.start()
    steps = table(path, time_limit=1000).summary.steps
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert steps == 100_000
    assert peak < path.stat().st_size / 6
