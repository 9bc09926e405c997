"""What a run did, as terminal text, JSON or HTML."""
