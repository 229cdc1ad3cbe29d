"""From a source to a stream of batches: order, sharding, workers and the place to resume from."""
