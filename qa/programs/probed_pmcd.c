/* Stands in for the pmcd of PCP 7.0.3 and later: fires its two PDU probes, once each. */
#include <sys/sdt.h>

int main(void) {
    /* On the stack, since a tracer cannot read a page that was never touched. */
    volatile char fetch[] = "FETCH", result[] = "RESULT", none[] = "";
    DTRACE_PROBE2(pmcd, recv_pdu, 9, &fetch[0]);
    DTRACE_PROBE4(pmcd, xmit_pdu, 9, &result[0], 0, &none[0]);
}
