/* Keeps 100 copies by mimalloc of a string of 8 bytes, whose last four are not all zero. */
unsigned short *mi_wcsdup(const unsigned short *);

int main(void) {
    for (int i = 0; i < 100; i++)
        mi_wcsdup(u"abc");
}
