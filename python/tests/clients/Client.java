import java.sql.*;
import java.time.Instant;
import java.util.*;

/** Uses cdfsql through pgJDBC, printing a name and a value for each step. It waits for input before the last. */
public class Client {
    static final String BOATS = "fleet_fleet_1.\"SmallBoat\"";

    public static void main(String[] arguments) throws Exception {
        try (Connection connection = DriverManager.getConnection(arguments[0], arguments[1], arguments[2])) {
            metadata(connection.getMetaData());
            values(connection);
            prepared(connection);
            fetchInPages(connection);
            try {
                connection.createStatement().executeQuery("SELECT * FROM fleet.missing");
            } catch (SQLException error) {
                print("missing", error.getSQLState());
            }
            pause();
            String count = "SELECT count(*) FROM " + BOATS + " WHERE space = 'a' AND name = 'n1'";
            print("count", column(connection.createStatement().executeQuery(count), "count"));
        }
    }

    static void metadata(DatabaseMetaData metadata) throws SQLException {
        print("product", metadata.getDatabaseProductName() + " " + metadata.getDatabaseMajorVersion());
        print("tables", column(metadata.getTables(null, "fleet", "%", new String[] {"TABLE"}), "TABLE_NAME"));
        print("remarks", column(metadata.getTables(null, "fleet_fleet_1", "SmallBoat", null), "REMARKS"));
        print("types", column(metadata.getColumns(null, "fleet", "SmallBoat", "%"), "TYPE_NAME"));
        print("keys", column(metadata.getPrimaryKeys(null, "fleet", "SmallBoat"), "COLUMN_NAME"));
        print("imported", column(metadata.getImportedKeys(null, "fleet", "SmallBoat"), "FK_NAME"));
        print("indexes", column(metadata.getIndexInfo(null, "fleet", "SmallBoat", false, true), "INDEX_NAME"));
        print("has int8", column(metadata.getTypeInfo(), "TYPE_NAME").contains("int8"));
    }

    static void values(Connection connection) throws SQLException {
        String sql = "SELECT updated, built, tags, CAST(length AS numeric(6, 2)) FROM " + BOATS + " WHERE crew = 3";
        ResultSet row = connection.createStatement().executeQuery(sql);
        row.next();
        print("row", List.of(row.getTimestamp(1).toInstant(), row.getDate(2), row.getArray(3), row.getBigDecimal(4)));
        print("scale", row.getMetaData().getScale(4));
        // Spark writes times like this, in the JVM's zone.
        sql = "SELECT count(*) FROM " + BOATS + " WHERE updated > '2025-01-01 03:00:00.0'";
        print("local literal", column(connection.createStatement().executeQuery(sql), "count"));
    }

    /** From its sixth run a statement has a name, and its results are binary. */
    static void prepared(Connection connection) throws SQLException {
        String sql = "SELECT crew FROM " + BOATS + " WHERE updated = ? AND built >= ? AND name <> ? AND crew > ?";
        PreparedStatement statement = connection.prepareStatement(sql);
        List<String> crews = new ArrayList<>();
        for (int hour = 1; hour <= 8; hour++) {
            statement.setTimestamp(1, Timestamp.from(Instant.parse("2025-01-01T0" + hour + ":00:00Z")));
            statement.setDate(2, java.sql.Date.valueOf("2020-01-03"));
            statement.setString(3, "it's");
            statement.setInt(4, 0);
            crews.addAll(column(statement.executeQuery(), "crew"));
        }
        print("prepared", crews);
    }

    static void fetchInPages(Connection connection) throws SQLException {
        connection.setReadOnly(true);
        connection.setAutoCommit(false);
        Statement statement = connection.createStatement();
        statement.setFetchSize(3);
        print("pages", column(statement.executeQuery("SELECT crew FROM " + BOATS + " ORDER BY crew"), "crew"));
        connection.commit();
        connection.setAutoCommit(true);
    }

    static List<String> column(ResultSet rows, String name) throws SQLException {
        List<String> values = new ArrayList<>();
        while (rows.next()) {
            values.add(rows.getString(name));
        }
        return values;
    }

    static void print(String name, Object value) {
        System.out.println(name + "=" + value);
    }

    static void pause() throws Exception {
        System.out.println("pause");
        System.in.read();
    }
}
