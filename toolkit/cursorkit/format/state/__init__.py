"""The agent's state: a graph of protobuf blobs, the same in every store."""
