openapi: 3.1.0
info:
  title: Varve
  version: "1"
  description: The API of a running daemon. It only reads. A parameter that is unknown, empty or repeated is refused.
security: [{bearer: []}, {basic: []}]
paths:
  /api/v1/flows:
    get:
      operationId: listFlows
      summary: The state, lag and counts of each flow
      parameters:
        - {name: series, in: query, description: Adds the last five minutes of lag and rate., schema: {type: boolean, default: false}}
      responses:
        "200": {description: The flows., content: {application/json: {schema: {$ref: "#/components/schemas/Flows"}}}}
        default: {$ref: "#/components/responses/Error"}
  /api/v1/operations:
    get:
      operationId: listOperations
      summary: The operations that are running, and then the last to end first
      description: The daemon keeps the last 1,000 of each kind, in memory.
      parameters:
        - {name: id, in: query, schema: {type: string}}
        - {name: flow, in: query, schema: {type: string}}
        - {name: kind, in: query, schema: {enum: [batch, copy, compaction, query, connection]}}
        - {name: limit, in: query, schema: {type: integer, minimum: 1, maximum: 10000, default: 100}}
      responses:
        "200": {description: The operations., content: {application/json: {schema: {$ref: "#/components/schemas/Operations"}}}}
        default: {$ref: "#/components/responses/Error"}
  /api/v1/operations/{id}:
    parameters:
      - {name: id, in: path, required: true, schema: {type: string}}
    get:
      operationId: getOperation
      summary: One operation
      responses:
        "200": {description: The operation., content: {application/json: {schema: {$ref: "#/components/schemas/Operation"}}}}
        default: {$ref: "#/components/responses/Error"}
    delete:
      operationId: cancelOperation
      summary: Cancels a query of SQL, or ends a connection
      responses:
        "204": {description: It was running.}
        default: {$ref: "#/components/responses/Error"}
  /api/v1/sql:
    get:
      operationId: getSQL
      summary: The result of a query. Of several statements, that of the last.
      parameters:
        - {name: query, in: query, required: true, schema: {type: string}}
        - $ref: "#/components/parameters/parameter"
        - $ref: "#/components/parameters/as_of"
        - $ref: "#/components/parameters/target"
        - {name: format, in: query, schema: {enum: [json, jsonl, csv, arrow], default: json}}
        - {name: limit, in: query, description: "Without it, a result above max_rows is refused.", schema: {type: integer, minimum: 1}}
        - $ref: "#/components/parameters/values"
        - $ref: "#/components/parameters/raw"
      responses:
        "200": {$ref: "#/components/responses/Result"}
        default: {$ref: "#/components/responses/Error"}
    post:
      operationId: postSQL
      summary: The same, with the query in the body
      parameters:
        - $ref: "#/components/parameters/parameter"
        - $ref: "#/components/parameters/as_of"
        - $ref: "#/components/parameters/target"
        - {name: format, in: query, schema: {enum: [json, jsonl, csv, arrow], default: json}}
        - {name: limit, in: query, schema: {type: integer, minimum: 1}}
        - $ref: "#/components/parameters/values"
        - $ref: "#/components/parameters/raw"
      requestBody:
        required: true
        content:
          text/plain: {schema: {type: string}}
          application/json:
            schema:
              type: object
              required: [query]
              properties:
                query: {type: string}
                parameters: {type: array, items: {type: [string, number, boolean, "null"]}}
                as_of: {$ref: "#/components/schemas/Instant"}
                target: {type: string}
      responses:
        "200": {$ref: "#/components/responses/Result"}
        default: {$ref: "#/components/responses/Error"}
  /api/v1/tables:
    get:
      operationId: listTables
      summary: The tables of all targets
      responses:
        "200": {description: The tables., content: {application/json: {schema: {$ref: "#/components/schemas/Tables"}}}}
        default: {$ref: "#/components/responses/Error"}
  /api/v1/tables/{name}:
    get:
      operationId: describeTable
      summary: A table's columns, key and gaps
      parameters:
        - $ref: "#/components/parameters/name"
      responses:
        "200": {description: The table., content: {application/json: {schema: {$ref: "#/components/schemas/Description"}}}}
        default: {$ref: "#/components/responses/Error"}
  /api/v1/tables/{name}/activity:
    get:
      operationId: getActivity
      summary: Instants from a table's first change to its last, with about how many changes lie between them
      parameters:
        - $ref: "#/components/parameters/name"
      responses:
        "200": {description: The instants., content: {application/json: {schema: {$ref: "#/components/schemas/Activity"}}}}
        default: {$ref: "#/components/responses/Error"}
  /api/v1/tables/{name}/rows:
    get:
      operationId: getRows
      summary: The current rows, or those valid at an instant
      parameters:
        - $ref: "#/components/parameters/name"
        - {name: as_of, in: query, schema: {$ref: "#/components/schemas/Instant"}}
        - $ref: "#/components/parameters/where"
        - $ref: "#/components/parameters/key"
        - $ref: "#/components/parameters/columns"
        - $ref: "#/components/parameters/format"
        - $ref: "#/components/parameters/limit"
        - $ref: "#/components/parameters/after"
        - $ref: "#/components/parameters/values"
        - $ref: "#/components/parameters/raw"
      responses:
        "200": {$ref: "#/components/responses/Rows"}
        default: {$ref: "#/components/responses/Error"}
  /api/v1/tables/{name}/history:
    get:
      operationId: getHistory
      summary: All versions, with __START_AT and __END_AT
      parameters:
        - $ref: "#/components/parameters/name"
        - $ref: "#/components/parameters/where"
        - $ref: "#/components/parameters/key"
        - $ref: "#/components/parameters/columns"
        - $ref: "#/components/parameters/format"
        - $ref: "#/components/parameters/limit"
        - $ref: "#/components/parameters/after"
        - $ref: "#/components/parameters/values"
        - $ref: "#/components/parameters/raw"
      responses:
        "200": {$ref: "#/components/responses/Rows"}
        default: {$ref: "#/components/responses/Error"}
  /api/v1/tables/{name}/diff:
    get:
      operationId: getDiff
      summary: The rows added, changed and removed between two instants
      description: The first column says which. The last is an object of the values that a change replaced.
      parameters:
        - $ref: "#/components/parameters/name"
        - {name: from, in: query, required: true, schema: {$ref: "#/components/schemas/Instant"}}
        - {name: to, in: query, schema: {$ref: "#/components/schemas/Instant"}}
        - $ref: "#/components/parameters/format"
        - $ref: "#/components/parameters/limit"
        - $ref: "#/components/parameters/after"
        - $ref: "#/components/parameters/values"
        - $ref: "#/components/parameters/raw"
      responses:
        "200": {$ref: "#/components/responses/Rows"}
        default: {$ref: "#/components/responses/Error"}
  /healthz:
    get:
      operationId: getHealth
      summary: Whether the process answers
      security: []
      responses:
        "200": {description: It does.}
  /readyz:
    get:
      operationId: getReadiness
      summary: Whether every flow is running or a standby
      security: []
      responses:
        "200": {description: Each is.}
        "503": {description: "One is starting, copying or failing."}
  /metrics:
    get:
      operationId: getMetrics
      summary: Metrics for Prometheus
      responses:
        "200": {description: The metrics., content: {text/plain: {}}}
components:
  securitySchemes:
    bearer: {type: http, scheme: bearer}
    basic: {type: http, scheme: basic, description: "Any user, with the token as the password."}
  parameters:
    name: {name: name, in: path, required: true, description: "namespace.table, or a table's id.", schema: {type: string}}
    where: {name: where, in: query, description: A SQL condition., schema: {type: string}}
    key: {name: key, in: query, description: "One row's key: the text of each key column, in order.", schema: {type: array, items: {type: string}}}
    columns: {name: columns, in: query, explode: false, schema: {type: array, items: {type: string}}}
    format:
      name: format
      in: query
      description: json is a page, and the others are the whole result. All are in key order.
      schema: {enum: [json, jsonl, csv, arrow], default: json}
    limit:
      name: limit
      in: query
      description: A page has 100 rows unless this says otherwise, and at most 10,000. A whole result takes the rows that are read first; without it, one above max_rows is refused.
      schema: {type: integer, minimum: 1}
    after: {name: after, in: query, description: The next of the page before., schema: {type: string}}
    values: {name: values, in: query, description: text gives each value of a page as a string., schema: {enum: [typed, text], default: typed}}
    raw: {name: raw, in: query, description: Puts no apostrophe before a formula in CSV., schema: {type: boolean, default: false}}
    parameter: {name: parameter, in: query, description: "The values of $1, $2 and so on.", schema: {type: array, items: {type: string}}}
    as_of: {name: as_of, in: query, schema: {$ref: "#/components/schemas/Instant"}}
    target: {name: target, in: query, description: "Without it, a table is that of the first target that has it.", schema: {type: string}}
  responses:
    Result:
      description: The rows.
      headers:
        Varve-Operation: {description: The query's id., schema: {type: string}}
        Varve-Warning: {description: Why the result may be wrong., schema: {type: string}}
      content:
        application/json: {schema: {$ref: "#/components/schemas/Result"}}
        application/jsonl: {}
        text/csv: {}
        application/vnd.apache.arrow.stream: {}
    Rows:
      description: The rows.
      headers:
        Varve-Operation: {description: The query's id., schema: {type: string}}
        Varve-Warning: {description: "Of a whole result: why it may be incomplete.", schema: {type: string}}
      content:
        application/json: {schema: {$ref: "#/components/schemas/Page"}}
        application/jsonl: {}
        text/csv: {}
        application/vnd.apache.arrow.stream: {}
    Error:
      description: 400 a bad request, 401 no token, 403 another host name or site, 404 no such table, 409 it has ended, 422 too large, 501 this build has no SQL, 503 busy or the target is down, 504 too slow.
      content: {application/json: {schema: {$ref: "#/components/schemas/Error"}}}
  schemas:
    Instant: {type: string, description: 'A timestamp or a date, "2h ago", now, or a value of the table''s sequence.'}
    Time: {type: [string, "null"], format: date-time}
    Figure: {type: [integer, "null"], description: Null where it is not known.}
    Strings: {type: array, items: {type: string}}
    Error:
      type: object
      required: [error, fix]
      properties:
        error: {type: string}
        fix: {type: string}
        sqlstate: {type: string, description: Of a query of SQL.}
        position: {type: integer, description: "The place of its mistake, in characters from 1."}
    Flows:
      type: object
      required: [pipeline, version, flows]
      properties:
        pipeline: {type: string}
        version: {type: string}
        flows: {type: array, items: {$ref: "#/components/schemas/Flow"}}
    Flow:
      type: object
      required: [name, state, lag_seconds, counts]
      properties:
        name: {type: string}
        state: {enum: [starting, copying, running, standby, retrying, failed, stopped]}
        paths: {type: [array, "null"], description: "From a source or a flow, through the steps, to the destinations.", items: {$ref: "#/components/schemas/Strings"}}
        lag_seconds: {type: [number, "null"]}
        lag_bytes: {$ref: "#/components/schemas/Figure"}
        lag_messages: {$ref: "#/components/schemas/Figure"}
        retained_bytes: {$ref: "#/components/schemas/Figure"}
        headroom_bytes: {$ref: "#/components/schemas/Figure"}
        complete_through: {$ref: "#/components/schemas/Time"}
        changes_per_second: {type: number, description: Read over the last minute.}
        changes_read: {type: integer}
        counts:
          type: object
          properties:
            changes: {type: integer}
            late: {type: integer}
            bad: {type: integer}
            ties: {type: integer}
            unmet_expectations: {type: integer}
            restarts: {type: integer}
        state_bytes: {type: integer}
        tasks:
          type: array
          items: {type: object, properties: {name: {type: string}, done_bytes: {type: integer}, total_bytes: {type: integer}, rows: {type: integer}}}
        warnings: {$ref: "#/components/schemas/Strings"}
        last_error: {type: [object, "null"], properties: {at: {$ref: "#/components/schemas/Time"}, message: {type: string}, fix: {type: string}}}
        suspended: {$ref: "#/components/schemas/Omissions"}
        left_out: {$ref: "#/components/schemas/Omissions"}
        series:
          type: array
          items: {type: object, properties: {at: {$ref: "#/components/schemas/Time"}, lag_seconds: {type: number}, changes_per_second: {type: number}}}
    Omissions: {type: array, items: {type: object, properties: {table: {type: string}, reason: {type: string}}}}
    Operations:
      type: object
      required: [operations]
      properties:
        operations:
          type: array
          items: {$ref: "#/components/schemas/Operation"}
    Operation:
      type: object
      required: [id, kind, flow, rows, started_at, seconds, timings]
      properties:
        id: {type: string}
        kind: {enum: [batch, copy, compaction, query, connection]}
        flow: {type: string}
        table: {type: string}
        rows: {type: integer}
        started_at: {$ref: "#/components/schemas/Time"}
        seconds: {type: number}
        timings: {type: object, description: In seconds., properties: {wait: {type: number}, work: {type: number}, commit: {type: number}}}
        error: {type: string}
        running: {type: boolean}
        connection: {type: string, description: The id of the connection that a query of SQL is on.}
        client: {type: string, description: "Its user, address and application."}
    Result:
      type: object
      required: [columns, rows, more, warnings, operation]
      properties:
        columns: {$ref: "#/components/schemas/Columns"}
        rows: {type: array, items: {type: object}}
        more: {type: boolean, description: The limit has cut the result short.}
        warnings: {$ref: "#/components/schemas/Strings"}
        operation: {type: string}
    Tables:
      type: object
      required: [tables, warnings]
      properties:
        warnings: {type: array, items: {type: string}, description: "One for each target that cannot be read, whose tables are missing."}
        tables:
          type: array
          items:
            type: object
            properties:
              id: {type: string, description: "Names the table in a URL, whatever other tables there are."}
              name: {type: string}
              target: {type: string}
              flow: {type: string}
              kind: {enum: [scd1, scd2]}
              complete_through: {$ref: "#/components/schemas/Time"}
              metadata_location: {type: string}
    Columns: {type: array, items: {type: object, properties: {name: {type: string}, type: {type: string}}}}
    Description:
      type: object
      required: [id, columns, keys, gaps]
      properties:
        id: {type: string}
        name: {type: string}
        target: {type: string}
        flow: {type: string}
        kind: {enum: [scd1, scd2]}
        complete_through: {$ref: "#/components/schemas/Time"}
        metadata_location: {type: string}
        columns: {$ref: "#/components/schemas/Columns"}
        keys: {$ref: "#/components/schemas/Strings"}
        sequence: {type: string, description: The type of __START_AT. A Type 1 table has none.}
        gaps:
          type: array
          items: {type: object, properties: {from: {$ref: "#/components/schemas/Time"}, to: {$ref: "#/components/schemas/Time"}, reason: {type: string}}}
    Activity:
      type: object
      required: [steps, partial]
      properties:
        steps: {type: array, items: {type: object, properties: {at: {type: string}, changes: {type: integer}}}}
        partial: {type: boolean, description: There was no time to read the whole table.}
    Page:
      type: object
      required: [columns, rows, total, next, warnings]
      properties:
        columns: {$ref: "#/components/schemas/Columns"}
        rows: {type: array, items: {type: object}}
        total: {type: integer, description: Of all pages.}
        offset: {type: integer, description: The rows before this page.}
        next: {type: [string, "null"]}
        warnings: {$ref: "#/components/schemas/Strings"}
        operation: {type: string}
