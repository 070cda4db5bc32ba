"""Arguments, progress and messages. The logic lives in the packages below."""
