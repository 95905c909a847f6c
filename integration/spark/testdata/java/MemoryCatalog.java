import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import org.apache.spark.sql.catalyst.InternalRow;
import org.apache.spark.sql.catalyst.analysis.NoSuchTableException;
import org.apache.spark.sql.connector.catalog.*;
import org.apache.spark.sql.connector.read.LocalScan;
import org.apache.spark.sql.connector.read.ScanBuilder;
import org.apache.spark.sql.connector.write.*;
import org.apache.spark.sql.types.StructType;
import org.apache.spark.sql.util.CaseInsensitiveStringMap;

/**
 * A catalog of tables in memory. Auto CDC needs a table that takes MERGE, which none of Spark's own formats does.
 * Spark works out the rows that a MERGE leaves, and a table only keeps them.
 */
public class MemoryCatalog implements TableCatalog {
  // Each streaming query has a session, and so an instance of the catalog, of its own.
  private static final Map<Identifier, MemoryTable> TABLES = new ConcurrentHashMap<>();

  private String name;

  static void dropAllTables() {
    TABLES.clear();
  }

  @Override
  public void initialize(String name, CaseInsensitiveStringMap options) {
    this.name = name;
  }

  @Override
  public String name() {
    return name;
  }

  @Override
  public Identifier[] listTables(String[] namespace) {
    return TABLES.keySet().stream().filter(id -> Arrays.equals(id.namespace(), namespace)).toArray(Identifier[]::new);
  }

  @Override
  public Table loadTable(Identifier id) throws NoSuchTableException {
    Table table = TABLES.get(id);
    if (table == null) {
      throw new NoSuchTableException(id);
    }
    return table;
  }

  @Override
  public Table createTable(Identifier id, TableInfo info) {
    MemoryTable table = new MemoryTable(id.toString(), info);
    TABLES.put(id, table);
    return table;
  }

  @Override
  public Table alterTable(Identifier id, TableChange... changes) {
    MemoryTable table = TABLES.get(id);
    for (TableChange change : changes) {
      if (!(change instanceof TableChange.SetProperty property)) {
        throw new UnsupportedOperationException(change.toString());
      }
      table.properties.put(property.property(), property.value());
    }
    return table;
  }

  @Override
  public boolean dropTable(Identifier id) {
    return TABLES.remove(id) != null;
  }

  @Override
  public void renameTable(Identifier from, Identifier to) {
    throw new UnsupportedOperationException("rename");
  }

  private static class MemoryTable implements SupportsRead, SupportsWrite, SupportsRowLevelOperations {
    private final String name;
    private final TableInfo info;
    private final Map<String, String> properties;
    private volatile List<InternalRow> rows = List.of();

    MemoryTable(String name, TableInfo info) {
      this.name = name;
      this.info = info;
      this.properties = new ConcurrentHashMap<>(info.properties());
    }

    @Override
    public String name() {
      return name;
    }

    @Override
    public Column[] columns() {
      return info.columns();
    }

    @Override
    public Map<String, String> properties() {
      return properties;
    }

    @Override
    public Set<TableCapability> capabilities() {
      return Set.of(TableCapability.BATCH_READ, TableCapability.BATCH_WRITE);
    }

    @Override
    public ScanBuilder newScanBuilder(CaseInsensitiveStringMap options) {
      return () -> new Snapshot(info.schema(), rows.toArray(InternalRow[]::new));
    }

    /** Spark plans a MERGE that only inserts as an append. */
    @Override
    public WriteBuilder newWriteBuilder(LogicalWriteInfo write) {
      return new TableWrite(this, rows);
    }

    /** The scan of a MERGE reads all rows, so its write replaces them all. */
    @Override
    public RowLevelOperationBuilder newRowLevelOperationBuilder(RowLevelOperationInfo operation) {
      return () -> new RowLevelOperation() {
        @Override
        public Command command() {
          return operation.command();
        }

        @Override
        public ScanBuilder newScanBuilder(CaseInsensitiveStringMap options) {
          return MemoryTable.this.newScanBuilder(options);
        }

        @Override
        public WriteBuilder newWriteBuilder(LogicalWriteInfo write) {
          return new TableWrite(MemoryTable.this, List.of());
        }
      };
    }
  }

  private record Snapshot(StructType readSchema, InternalRow[] rows) implements LocalScan {}

  /** Leaves a table with the kept rows and those that the tasks have written. */
  private record TableWrite(MemoryTable table, List<InternalRow> kept) implements WriteBuilder, Write, BatchWrite {
    @Override
    public Write build() {
      return this;
    }

    @Override
    public BatchWrite toBatch() {
      return this;
    }

    @Override
    public DataWriterFactory createBatchWriterFactory(PhysicalWriteInfo info) {
      return (partition, task) -> new TaskWriter();
    }

    @Override
    public void commit(WriterCommitMessage[] messages) {
      List<InternalRow> rows = new ArrayList<>(kept);
      for (WriterCommitMessage message : messages) {
        rows.addAll(((TaskWriter) message).rows);
      }
      table.rows = rows;
    }

    @Override
    public void abort(WriterCommitMessage[] messages) {}
  }

  /** Collects the rows of one task, and is itself the message that takes them to the driver. */
  private static class TaskWriter implements DataWriter<InternalRow>, WriterCommitMessage {
    private final List<InternalRow> rows = new ArrayList<>();

    @Override
    public void write(InternalRow row) {
      rows.add(row.copy());
    }

    @Override
    public WriterCommitMessage commit() {
      return this;
    }

    @Override
    public void abort() {}

    @Override
    public void close() {}
  }
}
