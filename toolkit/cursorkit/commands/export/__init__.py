"""Implements `export`, which writes chats to a folder of files, to one file or to a stream."""
