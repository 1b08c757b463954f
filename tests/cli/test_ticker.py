from plait import Chunk
from plait.cli.ticker import Ticker
from plait.diagnostics import logger


def test_a_log_line_does_not_run_on_from_streamed_text(capsys):
    ticker = Ticker("r")
    ticker.show(Chunk(seq=3, run="r", step="1", node="talk", attempt=1, index=0, value="Once"))
    logger().warning("a worker is gone")
    ticker.close()
    _, streamed, logged = capsys.readouterr().err.splitlines()
    assert streamed.endswith("│ Once")
    assert "a worker is gone" in logged
