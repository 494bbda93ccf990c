import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.List;

/** Keeps 50 direct buffers of a megabyte. */
public class Buffers {
    static final List<ByteBuffer> kept = new ArrayList<>();

    static void grab() {
        kept.add(ByteBuffer.allocateDirect(1 << 20));
    }

    public static void main(String[] arguments) throws Exception {
        for (int turn = 0; turn < 50; turn++)
            grab();
        System.out.println("ready");
        System.in.read();
    }
}
