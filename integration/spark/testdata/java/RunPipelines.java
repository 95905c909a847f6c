import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.Map;
import java.util.concurrent.atomic.AtomicReference;
import org.apache.spark.sql.Dataset;
import org.apache.spark.sql.Row;
import org.apache.spark.sql.SparkSession;
import org.apache.spark.sql.pipelines.graph.*;
import scala.collection.immutable.Map$;
import scala.runtime.BoxedUnit;

/**
 * Runs Spark's declarative pipelines. Each line of input names a folder that has the statements in flow.sql, the
 * source's columns in columns.ddl, and its files under in. The pipeline takes the files that are new, and the answer is a
 * line of JSON with the columns and rows of its table, or with an error.
 */
public class RunPipelines {
  private static final String ROW_AS_JSON = "to_json(struct(*), map('ignoreNullFields', 'false', "
      + "'timestampFormat', \"yyyy-MM-dd'T'HH:mm:ss.SSSSSSXXX\"))";

  public static void main(String[] args) throws IOException {
    SparkSession spark = SparkSession.builder()
        .master("local[1]")
        .config("spark.driver.host", "127.0.0.1")
        .config("spark.driver.bindAddress", "127.0.0.1")
        .config("spark.ui.enabled", "false")
        .config("spark.log.level", "ERROR")
        .config("spark.sql.catalog.lake", "MemoryCatalog")
        .config("spark.sql.session.timeZone", "UTC")
        .config("spark.sql.pipelines.maxFlowRetryAttempts", "0")
        // The tables are tiny, so planning and compiling take nearly all the time.
        .config("spark.sql.shuffle.partitions", "1")
        .config("spark.sql.adaptive.enabled", "false")
        .config("spark.sql.codegen.wholeStage", "false")
        .config("spark.sql.constraintPropagation.enabled", "false")
        .config("spark.sql.ui.explainMode", "simple")
        .config("spark.sql.maxPlanStringLength", "1000")
        .getOrCreate();
    BufferedReader input = new BufferedReader(new InputStreamReader(System.in));
    for (String line = input.readLine(); line != null; line = input.readLine()) {
      System.out.println(new ObjectMapper().writeValueAsString(answer(spark, Path.of(line))));
    }
    spark.stop();
  }

  private static Map<String, Object> answer(SparkSession spark, Path folder) {
    try {
      run(spark, folder);
      Dataset<Row> table = spark.table("lake.main.target");
      List<String> rows = table.selectExpr(ROW_AS_JSON).collectAsList().stream().map(row -> row.getString(0)).toList();
      return Map.of("columns", table.columns(), "rows", rows);
    } catch (Throwable error) {
      error.printStackTrace();
      return Map.of("error", error.toString());
    }
  }

  private static void run(SparkSession spark, Path folder) throws Throwable {
    Path checkpoints = folder.resolve("checkpoints");
    if (!Files.exists(checkpoints)) {
      MemoryCatalog.dropAllTables();
      spark.sql("DROP TABLE IF EXISTS files");
      spark.sql("CREATE TABLE files (%s) USING json OPTIONS (mode 'FAILFAST') LOCATION '%s'"
          .formatted(Files.readString(folder.resolve("columns.ddl")), folder.resolve("in")));
    }

    GraphRegistrationContext graph = new GraphRegistrationContext("lake", "main", Map$.MODULE$.empty());
    SqlGraphRegistrationContext sql = new SqlGraphRegistrationContext(graph);
    sql.processSqlFile("CREATE TEMPORARY VIEW feed AS SELECT * FROM STREAM(spark_catalog.default.files)", "feed.sql", spark);
    sql.processSqlFile(Files.readString(folder.resolve("flow.sql")), "flow.sql", spark);

    // A flow that fails reports that in an event, and the run itself ends normally.
    AtomicReference<Throwable> failure = new AtomicReference<>();
    PipelineUpdateContextImpl update = new PipelineUpdateContextImpl(graph.toDataflowGraph(), event -> {
      event.error().foreach(error -> failure.compareAndSet(null, error));
      return BoxedUnit.UNIT;
    }, AllTables$.MODULE$, NoTables$.MODULE$, checkpoints.toUri().toString());
    update.pipelineExecution().runPipeline();
    if (failure.get() != null) {
      throw failure.get();
    }
  }
}
