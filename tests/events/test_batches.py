from lapse_producer.intake.batch import Batch
from lapse_runtime.store.streams import Step


def batch_of(*steps):
    batch = Batch(None, None, None, 0)
    batch.steps += steps
    return batch


def test_batches_that_are_written_together_move_each_stream_once():
    batch = batch_of(Step(1, 0, 5, 4, 3), Step(2, 10, 11, 1, 1))
    batch.extend(batch_of(Step(1, 5, 9, 4, 0), Step(3, 7, 8, 1, 1)))
    assert batch.steps == [Step(1, 0, 9, 8, 3), Step(2, 10, 11, 1, 1), Step(3, 7, 8, 1, 1)]
