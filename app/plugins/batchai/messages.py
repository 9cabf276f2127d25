"""A Batch AI job as people wrote it: the 2018-03-01 form, with the two toolkits of 2018-05-01."""

import re
from datetime import timedelta
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    StringConstraints,
    ValidationInfo,
    model_validator,
)

from app.domain.environment import DEVICE_VARIABLES, TASK_VARIABLES
from app.domain.errors import quoted, suggestion
from app.domain.jobs import MAX_PRIORITY
from app.domain.names import camel_case
from app.domain.places import checked_image, checked_input_name, checked_output_name
from app.domain.validation import Integer

_MOST_WARNINGS = 20
_PRIORITIES = {"low": -100, "normal": 0, "high": 100}
# They come back when a job that was read is sent again.
_IN_REPLIES = """$schema id name type toolType creationTime provisioningState provisioningStateTransitionTime
    executionState executionStateTransitionTime executionInfo jobOutputDirectoryPathSegment"""


class Part(BaseModel):
    """As in the service's own clients, a key that is not spelled exactly has no effect."""

    model_config = ConfigDict(alias_generator=camel_case, frozen=True, ser_json_timedelta="iso8601")

    @model_validator(mode="before")
    @classmethod
    def _note_stray_keys(cls, given: Any, info: ValidationInfo) -> Any:
        if not isinstance(given, dict):
            return given
        known = [each.alias or name for name, each in cls.model_fields.items()]
        for key in given:
            if (
                key not in (*known, *_IN_REPLIES.split())
                and info.context is not None
                and len(info.context) < _MOST_WARNINGS
            ):
                info.context.append(f"The key {quoted(key)} is ignored; {suggestion(key, known)}")
        return {key: value for key, value in given.items() if value is not None}


def _as_text(value: Any) -> Any:
    return str(value).lower() if isinstance(value, bool | int | float) else value


def _variable_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
        raise ValueError("should be letters, digits and '_', with no digit first")
    if name in TASK_VARIABLES or name in DEVICE_VARIABLES:
        raise ValueError(f"{name} is set by Corral; leave it out")
    return name


def _duration(value: Any) -> Any:
    if isinstance(value, str) and (dotnet := re.fullmatch(r"(?:([0-9]+)\.)?([0-9]+):([0-9]+):([0-9]+)", value)):
        return "P{}DT{}H{}M{}S".format(*dotnet.groups("0"))
    if not (isinstance(value, str) and value.startswith("P")):
        raise ValueError("should be an ISO 8601 duration, such as PT2H or P7D")
    return value


def _in_key_vault(_: Any) -> None:
    raise ValueError("names a secret in Azure Key Vault, which Corral cannot read; give the value itself")


def _mount_path(path: str) -> str:
    if not (parts := [part for part in path.split("/") if part]) or {".", ".."} & set(parts):
        raise ValueError("should be a relative path with no '.' or '..'")
    return "/".join(parts)


def _one_of(*choices: str) -> AfterValidator:
    def choose(value: str) -> str:
        if value.lower() not in choices:
            raise ValueError(f"cannot be {quoted(value)}; {suggestion(value.lower(), choices)}")
        return value

    return AfterValidator(choose)


Text = Annotated[str, BeforeValidator(_as_text)]
Required = Annotated[str, StringConstraints(min_length=1)]
Count = Annotated[Integer, Field(ge=1, le=4096)]
VariableName = Annotated[str, AfterValidator(_variable_name)]
VaultReference = Annotated[Any, AfterValidator(_in_key_vault), Field(exclude=True)]
WriteOnly = Field(None, exclude=True, repr=False)


class ResourceId(Part):
    id: str


class Script(Part):
    python_script_file_path: Required
    python_interpreter_path: str = ""


class Caffe2Settings(Script):
    command_line_args: str = ""


class MpiScriptSettings(Caffe2Settings):
    process_count: Count | None = None


class PyTorchSettings(MpiScriptSettings):
    communication_backend: Annotated[str, _one_of("tcp", "gloo", "mpi", "nccl")] = "gloo"


class CaffeSettings(MpiScriptSettings):
    python_script_file_path: str = ""
    config_file_path: str = ""

    @model_validator(mode="after")
    def _check_one_file(self) -> "CaffeSettings":
        if bool(self.python_script_file_path) == bool(self.config_file_path):
            raise ValueError("should have either configFilePath or pythonScriptFilePath")
        return self


class CntkSettings(CaffeSettings):
    language_type: Annotated[str, _one_of("brainscript", "python")] = ""

    @model_validator(mode="after")
    def _check_language(self) -> "CntkSettings":
        if self.language_type.lower() not in ("", "brainscript" if self.config_file_path else "python"):
            raise ValueError("should have configFilePath for BrainScript, and pythonScriptFilePath for Python")
        return self


class TensorFlowSettings(Script):
    master_command_line_args: str = ""
    worker_command_line_args: str = ""
    parameter_server_command_line_args: str = ""
    worker_count: Count | None = None
    parameter_server_count: Annotated[Integer, Field(ge=0)] | None = None


class CommandLine(Part):
    command_line: Required


class CustomMpiSettings(CommandLine):
    process_count: Count | None = None


class RegistryCredentials(Part):
    username: str
    password: str | None = WriteOnly
    password_secret_reference: VaultReference = None


class ImageSourceRegistry(Part):
    image: Annotated[Required, AfterValidator(checked_image)]
    server_url: str = ""
    credentials: RegistryCredentials | None = None

    @property
    def full_name(self) -> str:
        """As Docker reads it, whatever registries podman is set to search."""
        server = re.sub(r"^https?://", "", self.server_url).partition("/")[0]
        first, slash, _ = self.image.partition("/")
        if slash and (first == "localhost" or re.search("[.:]", first)):
            return self.image
        return f"{server}/{self.image}" if server and not server.endswith("docker.io") else self.image

    @model_validator(mode="after")
    def _check_full_name(self) -> "ImageSourceRegistry":
        checked_image(self.full_name)
        return self


class ContainerSettings(Part):
    image_source_registry: ImageSourceRegistry
    shm_size: str = ""


class Mount(Part):
    relative_mount_path: Annotated[str, AfterValidator(_mount_path)]

    @property
    def source(self) -> tuple[str, str]:
        """The name of what it mounts, and a folder in that."""
        return "", ""


class _Storage(Mount):
    account_name: str = ""
    credentials: Any = WriteOnly


class FileShare(_Storage):
    azure_file_url: str = ""
    file_mode: Text = "0777"
    directory_mode: Text = "0777"

    @property
    def source(self) -> tuple[str, str]:
        share, _, folder = self.azure_file_url.partition("//")[2].partition("/")[2].partition("/")
        return share, folder


class BlobFileSystem(_Storage):
    container_name: str = ""
    mount_options: str | None = WriteOnly

    @property
    def source(self) -> tuple[str, str]:
        return self.container_name, ""


class FileServer(Mount):
    file_server: ResourceId
    source_directory: str = ""
    mount_options: str | None = WriteOnly

    @property
    def source(self) -> tuple[str, str]:
        return self.file_server.id.rpartition("/")[2], self.source_directory


class UnmanagedFileSystem(Mount):
    mount_command: str | None = WriteOnly


class MountVolumes(Part):
    azure_file_shares: list[FileShare] = Field(default_factory=list, max_length=64)
    azure_blob_file_systems: list[BlobFileSystem] = Field(default_factory=list, max_length=64)
    file_servers: list[FileServer] = Field(default_factory=list, max_length=64)
    unmanaged_file_systems: list[UnmanagedFileSystem] = Field(default_factory=list, max_length=64)

    @property
    def all(self) -> list[Mount]:
        return [
            *self.azure_file_shares,
            *self.azure_blob_file_systems,
            *self.file_servers,
            *self.unmanaged_file_systems,
        ]


class InputDirectory(Part):
    id: Annotated[str, AfterValidator(checked_input_name)]
    path: Required


class OutputDirectory(Part):
    id: Annotated[str, AfterValidator(checked_output_name)]
    path_prefix: Required
    path_suffix: str = ""
    type: str = "custom"
    create_new: bool = True


class Variable(Part):
    name: VariableName
    value: Text


class Secret(Part):
    name: VariableName
    value: Text | None = WriteOnly
    value_secret_reference: VaultReference = None


class Constraints(Part):
    max_wall_clock_time: (
        Annotated[timedelta, Field(gt=timedelta(0), le=timedelta(days=3650)), BeforeValidator(_duration)] | None
    ) = None
    max_retry_count: Annotated[Integer, Field(ge=0, le=1000)] = 0


class Properties(Part):
    node_count: Count
    std_out_err_path_prefix: Required
    cluster: ResourceId | None = None
    experiment_name: Annotated[str, StringConstraints(max_length=256)] = ""
    priority: Annotated[
        Integer,
        Field(ge=-MAX_PRIORITY, le=MAX_PRIORITY),
        BeforeValidator(lambda given: _PRIORITIES.get(str(given).lower(), given)),
    ] = 0
    container_settings: ContainerSettings | None = None
    mount_volumes: MountVolumes = MountVolumes()
    job_preparation: CommandLine | None = None
    input_directories: list[InputDirectory] = Field(default_factory=list, max_length=256)
    output_directories: list[OutputDirectory] = Field(default_factory=list, max_length=255)
    environment_variables: list[Variable] = Field(default_factory=list, max_length=1000)
    secrets: list[Secret] = Field(default_factory=list, max_length=1000)
    constraints: Constraints = Constraints()
    custom_toolkit_settings: CommandLine | None = None
    py_torch_settings: PyTorchSettings | None = None
    tensor_flow_settings: TensorFlowSettings | None = None
    chainer_settings: MpiScriptSettings | None = None
    cntk_settings: CntkSettings | None = None
    caffe_settings: CaffeSettings | None = None
    caffe2_settings: Caffe2Settings | None = None
    horovod_settings: MpiScriptSettings | None = None
    custom_mpi_settings: CustomMpiSettings | None = None


class BatchJob(Part):
    properties: Properties
    location: str = ""
    tags: dict[str, Text] = Field(default_factory=dict, max_length=50)
    subscription: Annotated[str, StringConstraints(pattern=r"^\w[\w.-]{0,63}$")] = "corral"
    """From the path of the request."""
