// The C interface from Java, through JNA:
//   java -cp /usr/share/java/jna.jar -Djna.library.path=PREFIX/lib examples/ReluGrad.java
import com.sun.jna.Library;
import com.sun.jna.Memory;
import com.sun.jna.Native;
import com.sun.jna.Pointer;
import com.sun.jna.Structure;
import java.util.Arrays;

public class ReluGrad {
  public interface Retrograd extends Library {
    int retrograd_relu_grad(View dy, View x, View dx, Pointer options);

    String retrograd_last_error();
  }

  /** A retrograd_view of a float32 vector. */
  @Structure.FieldOrder({"structSize", "data", "dtype", "rank", "shape", "strides"})
  public static class View extends Structure {
    public long structSize;
    public Pointer data, shape, strides;
    public int dtype = 0, rank = 1;

    View(float... values) {
      structSize = size();
      data = new Memory((long) Float.BYTES * values.length);
      data.write(0, values, 0, values.length);
      shape = new Memory(Long.BYTES);
      shape.setLong(0, values.length);
    }
  }

  public static void main(String[] arguments) {
    Retrograd library = Native.load("retrograd", Retrograd.class);
    View dx = new View(new float[3]);
    if (library.retrograd_relu_grad(new View(4, 5, 6), new View(1, -1, 2), dx, null) != 0) {
      throw new IllegalArgumentException(library.retrograd_last_error());
    }
    System.out.println(Arrays.toString(dx.data.getFloatArray(0, 3))); // Prints: [4.0, 0.0, 6.0]
  }
}
