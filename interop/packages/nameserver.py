"""Answers every question for an IPv4 address with 127.0.0.1. It runs on a test host."""

import socket

ADDRESS_QUESTION = b"\0\1\0\1"
# The answer has the question's name, its type and class, a lifetime of a minute, and four bytes.
ANSWER = b"\xc0\x0c" + ADDRESS_QUESTION + b"\0\0\0\x3c\0\4" + socket.inet_aton("127.0.0.1")

with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as server:
    server.bind(("127.0.0.1", 53))
    while True:
        query, client = server.recvfrom(512)
        question = query[12 : query.index(0, 12) + 5]
        known = question.endswith(ADDRESS_QUESTION)
        head = query[:2] + b"\x81\x80\0\1\0" + bytes([known]) + b"\0\0\0\0"
        server.sendto(head + question + ANSWER * known, client)
