import java.util.stream.IntStream;

/** Threads, a compiler and a garbage collector at work. */
public class Words {
    public static void main(String[] args) {
        System.out.println(IntStream.range(0, 100000).parallel().mapToObj(n -> "w" + n % 977).distinct().count());
    }
}
