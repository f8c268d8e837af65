"""Reads clips with PyAV. python/src/video_decoder.cc is the other side.

Only `library` may be imported without PyAV. FFmpeg demuxes and decodes without the GIL.
"""
