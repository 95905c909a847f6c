import java.math.BigDecimal;
import java.sql.Connection;
import java.sql.DatabaseMetaData;
import java.sql.DriverManager;
import java.sql.PreparedStatement;
import java.sql.ResultSet;
import java.sql.SQLException;
import java.sql.Statement;
import java.sql.Timestamp;
import java.time.Instant;
import java.util.StringJoiner;

/** Prints what JDBC finds on the SQL port. The arguments are the URL, the token and an earlier instant. */
public class Client {
    public static void main(String[] args) throws SQLException {
        try (Connection db = DriverManager.getConnection(args[0], "analyst", args[1])) {
            DatabaseMetaData meta = db.getMetaData();
            print("catalogs", meta.getCatalogs(), "TABLE_CAT");
            print("schemas", meta.getSchemas(null, "pub%"), "TABLE_SCHEM");
            print("tables", meta.getTables(null, "public", "%", new String[] {"TABLE"}), "TABLE_NAME");
            print("views", meta.getTables(null, "public", "orders\\_%", new String[] {"VIEW"}), "TABLE_NAME");
            print("columns", meta.getColumns(null, "public", "orders", "%"), "COLUMN_NAME", "TYPE_NAME", "DECIMAL_DIGITS", "IS_NULLABLE");
            print("key", meta.getPrimaryKeys(null, "public", "orders"), "COLUMN_NAME", "KEY_SEQ");
            print("foreign keys", meta.getImportedKeys(null, "public", "orders"), "FKCOLUMN_NAME");
            print("indexes", meta.getIndexInfo(null, "public", "orders", false, true), "INDEX_NAME", "COLUMN_NAME");
            System.out.println("types: " + meta.getTypeInfo().next());

            // From its fifth run on, the driver prepares a statement by name and asks for binary values.
            PreparedStatement sums = db.prepareStatement(
                "SELECT name, sum(total) AS spent FROM orders JOIN users u ON u.id = user_id WHERE total > ? AND name = ? AND placed < ? GROUP BY 1");
            for (int run = 1; run <= 7; run++) {
                sums.setBigDecimal(1, new BigDecimal("1.255"));
                sums.setString(2, "O'Neil");
                sums.setTimestamp(3, Timestamp.valueOf("2030-01-01 00:00:00"));
                ResultSet rows = sums.executeQuery();
                if (run == 1 || run == 7) {
                    print("sums", rows, "name", "spent");
                }
            }
            PreparedStatement then = db.prepareStatement("SELECT city FROM as_of('users', ?) WHERE id = ANY(?)");
            then.setTimestamp(1, Timestamp.from(Instant.parse(args[2])));
            then.setArray(2, db.createArrayOf("int4", new Integer[] {1}));
            print("then", then.executeQuery(), "city");

            db.setAutoCommit(false);
            Statement inParts = db.createStatement();
            inParts.setFetchSize(2);
            print("parts", inParts.executeQuery("SELECT id, [id, id * 2] AS pair FROM orders ORDER BY id"), "pair");
            db.commit();
            try {
                inParts.executeUpdate("DELETE FROM orders");
            } catch (SQLException refusal) {
                System.out.println("refused: " + refusal.getSQLState());
            }
        }
    }

    static void print(String label, ResultSet rows, String... columns) throws SQLException {
        StringJoiner all = new StringJoiner("; ");
        while (rows.next()) {
            StringJoiner row = new StringJoiner(" ");
            for (String column : columns) {
                row.add(String.valueOf(rows.getObject(column)));
            }
            all.add(row.toString());
        }
        System.out.println((label + ": " + all).strip());
    }
}
