"""From programs compiled at ten times MT-large: more devices each do and hold less."""

import io

import pandas as pd
import pytest

from benchmarks.sharding import received_bytes


@pytest.mark.parametrize("work", [["--model=dpvp"], ["--model=gloie_plus", "--ranking"]])
def test_eight_devices_each_need_at_most_a_quarter_of_what_one_does(processes, work):
    child = processes.start("-m", "benchmarks.sharding", "--sample=19", "--devices=1,8", *work)
    title, table = processes.finish(child)[0].split("\n", 1)
    assert "3,853,770 users" in title
    one, eight = pd.read_csv(io.StringIO(table), sep=r"\s+").itertuples()
    assert one.memory_GB / 9 < eight.memory_GB <= one.memory_GB / 4
    assert 0 < eight.GFLOPs <= one.GFLOPs / 4
    assert one.received_MB == 0 < eight.received_MB


def test_collective_bytes():
    program = """
      %a = (f32[10,4]{1,0}, pred[8]{0}) all-reduce(%x, %y), to_apply=%add
      %b = s32[12]{0} all-gather(%z), dimensions={0}
      %c = f32[5]{0} reduce-scatter(%w), dimensions={0}
      %d = f32[99]{0} add(%all-reduce.1, %all-gather.2)
    """
    assert received_bytes(program, 4) == (160 + 8) * 2 * 3 / 4 + 48 * 3 / 4 + 20 * 3
