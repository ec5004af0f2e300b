"""The wire formats tar, TFRecord and RecordIO, and parsers of shards that other tools made."""
