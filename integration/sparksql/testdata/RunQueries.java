import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.util.Map;
import org.apache.spark.sql.SparkSession;
import org.apache.spark.sql.execution.HiveResult;
import scala.jdk.javaapi.CollectionConverters;

/**
 * Runs SQL in Spark. Each line of input is a statement, as a JSON string. The answer is a line of JSON with the rows as
 * Spark's shell prints them, or with an error.
 */
public class RunQueries {
  public static void main(String[] args) throws IOException {
    SparkSession spark = SparkSession.builder()
        .master("local[1]")
        .config("spark.driver.host", "127.0.0.1")
        .config("spark.driver.bindAddress", "127.0.0.1")
        .config("spark.ui.enabled", "false")
        .config("spark.log.level", "OFF")
        .config("spark.sql.ansi.enabled", "true")
        .config("spark.sql.session.timeZone", "UTC")
        .config("spark.sql.timeType.enabled", "true")
        // Each query has one row, so planning and compiling take nearly all the time.
        .config("spark.sql.adaptive.enabled", "false")
        .config("spark.sql.codegen.wholeStage", "false")
        .config("spark.sql.codegen.factoryMode", "NO_CODEGEN")
        .getOrCreate();
    ObjectMapper json = new ObjectMapper();
    BufferedReader input = new BufferedReader(new InputStreamReader(System.in));
    for (String line = input.readLine(); line != null; line = input.readLine()) {
      System.out.println(json.writeValueAsString(answer(spark, json.readValue(line, String.class))));
    }
    spark.stop();
  }

  private static Map<String, Object> answer(SparkSession spark, String statement) {
    try {
      var plan = spark.sql(statement).queryExecution().executedPlan();
      return Map.of("rows", CollectionConverters.asJava(HiveResult.hiveResultString(plan)));
    } catch (Throwable error) {
      return Map.of("error", error.toString());
    }
  }
}
