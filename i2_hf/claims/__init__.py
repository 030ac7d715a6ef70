"""What an answer claims: its text without the thinking, and its sentences."""
