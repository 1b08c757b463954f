"""What Plait stores and sends, as types, with their encoding. It is pure."""
