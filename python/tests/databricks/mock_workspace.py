"""A mock of the REST API of a Databricks workspace, on loopback."""

import base64
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit

from databricks.sdk import WorkspaceClient

PART = r"`(?:[^`]|``)+`"
NAME = rf"{PART}(?:\.{PART})*"
DEFINITION = re.compile(
    r"(?P<verb>CREATE|DROP|ALTER) (?P<replace>OR REPLACE )?(?:FOREIGN )?"
    r"(?P<kind>CATALOG|SCHEMA|VOLUME|VIEW|FUNCTION|CONNECTION) "
    rf"(?P<skip>IF NOT EXISTS )?(?P<name>{NAME})(?P<rest>.*)",
    re.DOTALL,
)


class ApiError(Exception):
    def __init__(self, status, code):
        self.status, self.code = status, code


class StatementError(Exception):
    pass


def parse_name(name):
    return [part[1:-1].replace("``", "`") for part in re.findall(PART, name)]


def parse_parameters(definition):
    return re.findall(rf"({PART}) ([A-Z]+(?:<[^>]*>)?)", definition.partition("\nRETURNS ")[0])


class MockWorkspace:
    """Keeps Unity Catalog's rules on creating things. `execute` gets each statement that takes effect."""

    def __init__(self, execute=None):
        self.execute = execute or (lambda statement: None)
        self.objects = {("CATALOG", "main"): ""}
        self.scopes = {}
        self.files = {}
        self.warehouses = {"classic": "CLASSIC", "first": "PRO", "chosen": "PRO", "serverless": "PRO"}
        # Privileges by principal, and comments by column or None, for each object's full name.
        self.grants, self.comments = {}, {}
        self.query_error = None
        self.unreadable_scopes = set()
        self.statements = []
        self.warehouses_used = set()
        # Statements that contain one of these strings fail, finish on the third poll, or never finish.
        self.failing, self.slow, self.never_finishing = [], [], []
        self.read_only_scopes = set()
        self.cancelled = []
        self._poll_counts = {}
        self._lock = threading.Lock()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.workspace = self
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()
        host = f"http://127.0.0.1:{self._server.server_port}"
        self.client = WorkspaceClient(host=host, token="mock", auth_type="pat")

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    def list_names(self, kind):
        return {name.rpartition(".")[2] for item, name in self.objects if item == kind}

    def get_definition(self, kind, name):
        [definition] = [
            text for key, text in self.objects.items() if key[0] == kind and key[1].endswith(f".{name}")
        ]
        return definition

    def handle_request(self, method, path, arguments):
        with self._lock:
            match method, path.split("/")[3:]:
                case "GET", ["sql", "warehouses"]:
                    return {
                        "warehouses": [
                            {
                                "id": name,
                                "warehouse_type": kind,
                                "enable_serverless_compute": name == "serverless",
                            }
                            for name, kind in self.warehouses.items()
                        ]
                    }
                case "POST", ["sql", "statements"]:
                    self.warehouses_used.add(arguments["warehouse_id"])
                    self.statements.append(arguments["statement"])
                    return self._poll_statement(str(len(self.statements)))
                case "GET", ["sql", "statements", number]:
                    return self._poll_statement(number)
                case "POST", ["sql", "statements", number, "cancel"]:
                    self.cancelled.append(self.statements[int(number) - 1])
                    return {}
                case _, ["unity-catalog", "permissions", kind, name]:
                    self._describe_object(kind.upper(), name.lower())
                    return self._handle_grants_request(self.grants.setdefault(name.lower(), {}), arguments)
                case "GET", ["unity-catalog", "tables", name]:
                    self._describe_object("VIEW", name.lower())
                    comments = self.comments.get(name.lower(), {})
                    columns = [
                        {"name": column, "comment": text} for column, text in comments.items() if column
                    ]
                    return {"full_name": name, "comment": comments.get(None), "columns": columns}
                case "GET", ["unity-catalog", kinds, name]:
                    return self._describe_object(kinds[:-1].upper(), name.lower())
                case _, ["secrets", *action]:
                    return self._handle_secrets_request(action, arguments)
                case "PUT", ["fs", "files", "Volumes", catalog, schema, volume, *_]:
                    self._describe_object("VOLUME", f"{catalog}.{schema}.{volume}")
                    self.files[path.removeprefix("/api/2.0/fs/files")] = arguments
                    return {}
            raise ApiError(404, "ENDPOINT_NOT_FOUND")

    def _describe_object(self, kind, name):
        if (kind, name) not in self.objects:
            raise ApiError(404, "RESOURCE_DOES_NOT_EXIST")
        parameters = [
            {"name": parse_name(item)[0], "type_text": sql_type.lower(), "position": position}
            for position, (item, sql_type) in enumerate(parse_parameters(self.objects[kind, name]))
        ]
        body = self.objects[kind, name].partition("$$")[2]
        return {"full_name": name, "input_params": {"parameters": parameters}, "routine_definition": body}

    def _handle_grants_request(self, grants, arguments):
        """Returns one principal per page."""
        for change in arguments.get("changes", []):
            grants[change["principal"]] = sorted({*grants.get(change["principal"], []), *change["add"]})
        index = int(arguments.get("page_token", 0))
        page = [{"principal": name, "privileges": grants[name]} for name in list(grants)[index : index + 1]]
        return {"privilege_assignments": page, "next_page_token": str(index + 1) if page else None}

    def _handle_secrets_request(self, action, arguments):
        if action == ["scopes", "list"]:
            return {"scopes": [{"name": name} for name in self.scopes]}
        name = arguments["scope"]
        if action == ["scopes", "create"]:
            if name in self.scopes:
                raise ApiError(400, "RESOURCE_ALREADY_EXISTS")
            self.scopes[name] = {}
            return {}
        if name not in self.scopes:
            raise ApiError(404, "RESOURCE_DOES_NOT_EXIST")
        if action == ["list"]:
            return {"secrets": [{"key": key} for key in self.scopes[name]]}
        if action == ["get"]:
            if name in self.unreadable_scopes:
                raise ApiError(403, "PERMISSION_DENIED")
            if arguments["key"] not in self.scopes[name]:
                raise ApiError(404, "RESOURCE_DOES_NOT_EXIST")
            return {"value": base64.b64encode(self.scopes[name][arguments["key"]].encode()).decode()}
        if name in self.read_only_scopes:
            raise ApiError(403, "PERMISSION_DENIED")
        self.scopes[name][arguments["key"]] = arguments["string_value"]
        return {}

    def _poll_statement(self, number):
        statement = self.statements[int(number) - 1]
        poll_count = self._poll_counts[number] = self._poll_counts.get(number, 0) + 1
        status = {"state": "SUCCEEDED"}
        if any(text in statement for text in self.never_finishing + (self.slow if poll_count <= 2 else [])):
            status = {"state": "PENDING" if poll_count == 1 else "RUNNING"}
        else:
            try:
                self._apply_statement(statement)
            except StatementError as error:
                status = {"state": "FAILED", "error": {"message": str(error)}}
        return {"statement_id": number, "status": status}

    def _apply_statement(self, statement):
        if any(text in statement for text in self.failing):
            raise StatementError("PERMISSION_DENIED: injected by the mock workspace")
        if comment := re.fullmatch(rf"COMMENT ON (?:TABLE|COLUMN) ({NAME}) IS '(.*)'", statement, re.DOTALL):
            parts = parse_name(comment[1])
            column = parts[3] if len(parts) > 3 else None
            self.comments.setdefault(".".join(parts[:3]).lower(), {})[column] = comment[2]
            return
        if statement.startswith("SELECT"):
            if self.query_error:
                raise StatementError(self.query_error)
            self.execute(statement)
            return
        definition = DEFINITION.fullmatch(statement)
        if not definition or (definition["replace"] and definition["skip"]):
            raise StatementError("PARSE_SYNTAX_ERROR")
        parts = [part.lower() for part in parse_name(definition["name"])]
        if any(re.search(r"[./ ]", part) for part in parts):
            raise StatementError("INVALID_PARAMETER_VALUE: a name may not hold a period, a slash or a space")
        parent = (["", "CATALOG", "SCHEMA"][len(parts) - 1], ".".join(parts[:-1]))
        if len(parts) > 1 and parent not in self.objects:
            raise StatementError(f"{parent[0]}_NOT_FOUND")
        key = (definition["kind"], ".".join(parts))
        if definition["verb"] == "CREATE" and key in self.objects:
            if definition["skip"]:
                return
            if not definition["replace"]:
                raise StatementError("ALREADY_EXISTS")
            if key[0] == "FUNCTION" and parse_parameters(self.objects[key]) != parse_parameters(
                definition["rest"]
            ):
                raise StatementError("a function cannot be replaced by one with other parameters")
        if definition["verb"] != "CREATE" and key not in self.objects:
            raise StatementError(f"{key[0]}_NOT_FOUND")
        if statement.startswith("ALTER VIEW") and not definition["rest"].startswith(" AS "):
            raise StatementError("PARSE_SYNTAX_ERROR")
        self.execute(statement)
        self.comments.pop(key[1], None)
        if definition["verb"] != "ALTER":
            self.grants.pop(key[1], None)
        self.objects[key] = definition["rest"]
        if definition["verb"] == "DROP":
            del self.objects[key]


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        url = urlsplit(self.path)
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        arguments = body if self.command == "PUT" else dict(parse_qsl(url.query)) | json.loads(body or "{}")
        try:
            status, response = (
                200,
                self.server.workspace.handle_request(self.command, unquote(url.path), arguments),
            )
        except ApiError as error:
            status, response = error.status, {"error_code": error.code, "message": error.code}
        content = json.dumps(response).encode()
        self.send_response(status)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    do_PATCH = do_POST = do_PUT = do_GET

    def log_message(self, *arguments):
        pass
