/* Built with several values of ROOM: the same addresses, with frames of different sizes. */
__attribute__((noipa)) int enter(int (*callback)(void)) {
    volatile char room[ROOM];
    room[0] = 1;
    return callback() + room[0];
}
