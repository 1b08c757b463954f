"""The public record: runs as a static site of plain HTML."""
