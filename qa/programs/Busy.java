import java.nio.ByteBuffer;
import java.util.ArrayList;

/** Checks its own results until its input ends, between "ready" and "right". */
public class Busy {
    static void work() {
        for (;;) {
            var numbers = new ArrayList<Long>();
            for (long n = 1; n <= 20000; n++) numbers.add(n);
            var buffer = ByteBuffer.allocateDirect(4096).putLong(numbers.stream().mapToLong(n -> n).sum());
            if (buffer.getLong(0) != 200010000) Runtime.getRuntime().halt(1);
        }
    }

    public static void main(String[] arguments) throws Exception {
        var worker = new Thread(Busy::work);
        worker.setDaemon(true);
        worker.start();
        System.out.println("ready");
        System.in.read();
        System.out.println(worker.isAlive() ? "right" : "dead");
    }
}
