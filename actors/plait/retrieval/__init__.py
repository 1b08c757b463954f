"""Retrievers that come with Plait. The protocol that they follow is in `plait.graph.retriever`."""

from plait.retrieval.folder import FolderRetriever

__all__ = ["FolderRetriever"]
