import cProfile
import pstats

import cursorkit
from cursorkit.sample.builder import SampleHome
from tests.commands.migrate.scenes import rename


def calls_to_plan(home, projects):
    sample = SampleHome(home)
    for number in range(projects):
        sample.chat(sample.project(f"code/old{number}"))
    for number in range(projects):
        rename(home / f"code/old{number}", home / f"code/new{number}")
    with cursorkit.open_data(home) as profile, cProfile.Profile() as counter:
        plan = cursorkit.plan_repair(profile)
    assert len(plan.intent.chats) == projects
    return pstats.Stats(counter).total_calls


def test_the_work_of_planning_a_repair_grows_in_step_with_the_moves(tmp_path):
    few, many = calls_to_plan(tmp_path / "a/few", 10), calls_to_plan(tmp_path / "b/many", 50)
    assert many < 6 * few
